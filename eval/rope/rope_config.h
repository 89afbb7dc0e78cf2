// The scaling that a config's settings stand for, with transformers' meaning of every key.
#pragma once

#include <algorithm>
#include <string>

#include "eval/rope/settings.h"

namespace ropesearch {

struct RopeConfig {
  Rotary rotary;  // Its original length is the longest input that counts as short.
  std::string original_length_source;
  int64_t max_positions = 0;
  ScalingRule scaling;  // The one that the model ships with.
  // What the model runs at every length, and so what a further scaling goes on top of.
  Scaling folded;
  bool latent = false;  // DeepSeek's MLA, which takes `mscale_all_dim` as a softmax factor too.
  bool takes_dual_chunks = true;
  RopeDialect dialect;
  double partial_rotary_factor = 1;
  std::string ignored_key;  // Names one of the shipped scaling that does nothing, if there is any.

  // The user's word on how far the model was trained. What it runs there is then folded in.
  void set_original_length(int64_t length);
  // The longest input that it is configured for.
  int64_t window() const { return std::max(max_positions, rotary.original_length); }
};

// Of a model's own settings. Throws InputError.
RopeConfig make_rope_config(const RopeSettings& settings, int64_t rotary_width);

// Other settings in place of the model's, which supplies the base and the lengths that they lack.
// Throws InputError.
ScalingRule make_scaling_rule(const RopeSettings& settings, const RopeConfig& model);

}  // namespace ropesearch
