// A model's shape, from its config.json.
#pragma once

#include "eval/io/files.h"
#include "eval/rope/rope_config.h"
#include "kernels/backend.h"

namespace ropesearch {

struct ModelConfig {
  std::string family;  // Its model_type.
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t layers = 0;
  AttentionShape attention;
  float norm_epsilon = 0;
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  RopeConfig rope;

  int64_t query_width() const { return attention.heads * attention.head_dim; }
  int64_t kv_width() const { return attention.kv_heads * attention.head_dim; }
};

bool is_supported_family(std::string_view model_type);

// Throws InputError for an architecture or a key whose mathematics is not implemented.
ModelConfig parse_config(const Json& json, const std::string& source);
ModelConfig read_config(const fs::path& folder);

}  // namespace ropesearch
