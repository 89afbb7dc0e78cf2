// The text model's part of a config.json, with its family's defaults filled in.
#pragma once

#include <nlohmann/json.hpp>

#include "eval/model/family.h"
#include "eval/rope/settings.h"

namespace ropesearch {

// Without it, transformers 5 raises as it checks longrope's lists, where heads differ by layer.
inline constexpr const char* kGlobalAccessKey = "allow_global_per_layer_attribute_access";

struct TextConfig {
  std::string source;
  std::string model_type;
  const Family* family = nullptr;  // As find_family gives it.
  Json json;                       // For the keys of the shape, which each kind of layer reads.
  RopeSettings rope;

  Fields fields() const { return {json, source}; }
  // Of a model with Llama's attention.
  int64_t head_dim() const;
};

// `whole` may be a multimodal config. Throws InputError.
TextConfig read_text_config(const Json& whole, const std::string& source);

Json json_of(const ConfigValue& value);

}  // namespace ropesearch
