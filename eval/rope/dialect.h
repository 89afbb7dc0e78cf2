// How a family's configs spell their rotary settings, where that differs from Llama's.
#pragma once

#include <cstdint>

namespace ropesearch {

// A number is what transformers supplies for an absent key. Zero stands for Llama's rule.
struct RopeDialect {
  double base = 0;
  double partial_rotary_factor = 1;
  int64_t original_length = 0;
  // With one, settings are kept by layer type. The sliding layers have a base of their own and no
  // scaling, and the original length is read only inside the dict.
  double local_base = 0;
  const char* local_base_key = nullptr;  // Holds it beside a `rope_scaling`.
  bool only_by_layer_type = false;       // It reads no `rope_scaling`.
  // The `rope_parameters` that transformers supplies where the config has neither dict.
  const char* parameters = nullptr;
  bool has_sections = false;     // Multimodal RoPE, which for text is the plain one.
  bool has_temperature = false;  // Ministral 3's, whose two numbers are in the dict.
  bool rotary_dim = false;       // That key counts a head's rotated dimensions.
  bool yarn_means_longrope = false;
  // transformers reads `rotary_emb_base` and `rotary_pct`, and other engines the usual keys.
  bool neox_keys = false;

  bool by_layer_type() const { return local_base > 0; }
};

}  // namespace ropesearch
