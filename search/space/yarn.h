// YaRN's parameters for a vector of factors.
#pragma once

#include "search/space/restriction.h"

namespace ropesearch {

struct YarnFit {
  double factor = 1;
  int64_t original_length = 0;  // It places the band, and need not be the model's.
  YarnOptions options;          // The attention factor is the scaling's.
  Scaling scaling;
};

// Of the YaRNs whose band the restriction allows, the one that ends at the same factor and is
// closest in log-factors. It keeps the rest of `scaling`. Where betas place the band, the original
// length is `length` over the factor: vLLM sizes its table by their product, and TensorRT-LLM's
// Qwen models take the factor from the two lengths.
YarnFit nearest_yarn(const Rotary& rotary, const Scaling& scaling, Restriction restriction,
                     int64_t length);

}  // namespace ropesearch
