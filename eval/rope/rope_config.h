// Reads scalings from configs and from `--scaling`, with transformers' meaning of every key.
#pragma once

#include <string>

#include "eval/io/fields.h"
#include "eval/rope/scaling.h"

namespace ropesearch {

inline constexpr const char* kDualChunkKey = "dual_chunk_attention_config";

struct RopeConfig {
  Rotary rotary;  // Its original length is the longest input that counts as short.
  std::string original_length_source;
  int64_t max_positions = 0;
  ScalingRule scaling;  // The one that the model ships with.
  // What the model runs at every length, and so what a further scaling goes on top of.
  Scaling folded;
  bool latent = false;  // DeepSeek's MLA, which takes `mscale_all_dim` as a softmax factor too.
  bool takes_dual_chunks = true;
};

// Takes both layouts: `rope_theta` with `rope_scaling`, and `rope_parameters`.
RopeConfig read_rope_config(const Fields& config, int64_t rotary_width);

// `spec` is model, none, linear:F, ntk:F, dynamic:F, yarn:F, mrrope:F, base:B, a run folder or a
// JSON file. It may end in +dca[:SIZE[:LOCAL]], and that alone goes on top of `model`.
ScalingRule parse_scaling(const std::string& spec, const RopeConfig& model);

}  // namespace ropesearch
