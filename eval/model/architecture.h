// What a config alone says of a model, also for families that the evaluator cannot run.
#pragma once

#include <map>

#include "eval/model/size.h"

namespace ropesearch {

// How a config is written, which matters to engines and not to the mathematics.
struct Spelling {
  struct Number {
    double value = 0;
    bool has_point = false;
  };
  // Those that the text config itself states, without its family's defaults.
  std::map<std::string, Number, std::less<>> numbers;
  bool nested = false;        // As a `text_config`.
  bool whole_factor = false;  // The scaling's has no point.
  bool empty_scaling = false;
  bool stray_scaling = false;  // Beside a `text_config` that does not have it.
};

struct Architecture {
  std::string model_type;  // The text model's.
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t rotary_width = 0;
  bool states_head_dim = false;
  Spelling spelling;
  RopeSettings rope_settings;
  ModelSize size;
  bool estimated = false;  // Its family does not run here, so its size is read as a Llama's.

  // Throws InputError for settings that cannot be run.
  RopeConfig rope() const { return make_rope_config(rope_settings, rotary_width); }
};

// Throws InputError for a config without a shape or without a rotary embedding.
Architecture parse_architecture(const Json& json, const std::string& source);
Architecture read_architecture(const fs::path& folder);

}  // namespace ropesearch
