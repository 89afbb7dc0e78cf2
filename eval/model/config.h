// A model's shape, from its config.json.
#pragma once

#include "eval/io/files.h"
#include "eval/model/family.h"
#include "eval/rope/rope_config.h"
#include "kernels/backend.h"

namespace ropesearch {

inline constexpr int64_t kMaxLayers = 4096;

// A layer turns by the scaling, by the unscaled local base, or not at all.
enum class LayerRotary { scaled, local, none };

struct LayerKind {
  bool slides = false;
  LayerRotary rotary = LayerRotary::scaled;
};

struct ModelConfig {
  Family family;
  bool multimodal = false;  // This is the text model of a larger one.
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t layers = 0;
  std::vector<LayerKind> kinds;  // One for each layer.
  AttentionShape attention;      // With the window of the layers that slide.
  Activation activation = Activation::silu;
  float norm_epsilon = 0;
  float logit_cap = 0;
  bool parallel_residual = false;  // The MLP reads the layer's input, and not attention's result.
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  RopeConfig rope;
  double local_base = 0;  // Zero if no layer has one.

  int64_t query_width() const { return attention.heads * attention.head_dim; }
  int64_t kv_width() const { return attention.kv_heads * attention.head_dim; }
  AttentionShape attention_of(const LayerKind& kind) const;
};

// Of a whole config.json, which may be a multimodal one.
bool is_supported_architecture(const Json& json);

// Throws InputError for an architecture or a key whose mathematics is not implemented.
ModelConfig parse_config(const Json& json, const std::string& source);
ModelConfig read_config(const fs::path& folder);

}  // namespace ropesearch
