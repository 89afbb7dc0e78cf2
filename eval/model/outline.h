// What a config alone says of a model, also for families that the evaluator cannot run.
#pragma once

#include <nlohmann/json.hpp>

#include "eval/model/size.h"

namespace ropesearch {

struct Outline {
  std::string source;
  std::string family;  // The text model's model_type.
  Json config;         // As text_config gives it.
  int64_t rotary_width = 0;
  // For a family that the evaluator cannot run, it is estimated from the usual keys.
  ModelSize size;

  RopeConfig rope() const { return read_rope_config(Fields(config, source), rotary_width); }
};

// Throws InputError for a config without a shape or without a rotary embedding.
Outline make_outline(const Json& json, const std::string& source);
Outline read_outline(const fs::path& folder);

}  // namespace ropesearch
