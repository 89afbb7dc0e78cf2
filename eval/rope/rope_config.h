// Reads scalings from configs, with transformers' meaning of every key.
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

// A JSON file that holds a `rope_scaling` or a whole config.
ScalingRule read_scaling_file(const fs::path& path, const RopeConfig& model);

}  // namespace ropesearch
