// Which head gains a model's weights can take up.
#pragma once

#include "eval/model/config.h"

namespace ropesearch {

// A norm on the queries erases a gain on their projection, which then goes into the norm's weight.
// That is often one for all of a layer's heads, and Llama 4's norm has none.
enum class QueryGains { none, one_for_layer, each_head };

// A gain that cannot be folded is 1.
struct FoldableGains {
  QueryGains query = QueryGains::none;
  bool output = false;
};

FoldableGains foldable_gains(const ModelConfig& config, int64_t layer);

// Whether every layer has a backward pass.
bool has_gradients(const ModelConfig& config);

}  // namespace ropesearch
