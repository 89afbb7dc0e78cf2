// What a config alone says of a model, also for families that the evaluator cannot run.
#pragma once

#include <nlohmann/json.hpp>

#include "eval/rope/rope_config.h"

namespace ropesearch {

struct Outline {
  std::string source;
  std::string family;  // The text model's model_type.
  Json config;         // As text_config gives it.
  int64_t rotary_width = 0;

  // Layers of linear attention are neither.
  int64_t full_layers = 0;
  int64_t sliding_layers = 0;
  int64_t window = 0;
  int64_t cached_values = 0;     // For each token and layer.
  int64_t attention_width = 0;   // Of keys and values, over all query heads.
  double parameters = 0;         // Of the matrices.
  double active_parameters = 0;  // Those that multiply each token, without the head.

  RopeConfig rope() const { return read_rope_config(Fields(config, source), rotary_width); }
  double cache_bytes(int64_t length, int bits) const;
  double prefill_flops(int64_t length) const;
};

// Throws InputError for a config without a shape or without a rotary embedding.
Outline make_outline(const Json& json, const std::string& source);
Outline read_outline(const fs::path& folder);

}  // namespace ropesearch
