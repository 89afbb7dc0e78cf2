// What a config alone says of a model, also for families that the evaluator cannot run.
#pragma once

#include <map>

#include "eval/model/size.h"
#include "eval/model/trained_length.h"

namespace ropesearch {

// Mistral's own name for Ministral 3's temperature.
inline constexpr const char* kTemperatureDictKey = "llama_4_scaling";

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
  bool allows_global_access = false;
  std::optional<std::pair<double, int64_t>> temperature;  // The gain and the step in that dict.
};

// Why a figure could not be counted. Each is empty for a family that runs.
struct NotKnown {
  std::string parameters;  // And with them, the arithmetic.
  std::string cache;       // And the kinds of layers.
  std::string rotary;
};

struct Architecture {
  std::string model_type;  // The text model's.
  // Zero where the config of a family that does not run has no such key.
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t layers = 0;
  int64_t rotary_width = 0;
  bool states_head_dim = false;
  Spelling spelling;
  RopeSettings rope_settings;
  std::optional<TrainedLength> trained;
  ModelSize size;
  std::optional<int64_t> layers_without_rope;  // Of those with softmax attention.
  NotKnown not_known;

  // Throws InputError for settings that cannot be run.
  RopeConfig rope() const;
};

// Throws InputError for a config without a shape or without a rotary embedding.
Architecture parse_architecture(const Json& json, const std::string& source);
Architecture read_architecture(const fs::path& folder);

}  // namespace ropesearch
