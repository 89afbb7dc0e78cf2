// A model's shape, from its config.json.
#pragma once

#include "eval/io/files.h"
#include "eval/model/family.h"
#include "eval/rope/rope_config.h"
#include "kernels/operands.h"

namespace ropesearch {

struct TextConfig;

inline constexpr int64_t kMaxLayers = 4096;
inline constexpr int64_t kMaxHeadDim = 4096;

// A layer turns by the scaling, by the unscaled local base, or not at all.
enum class LayerRotary { scaled, local, none };

// residual = input * residual + branch * part(residual). Only NormPlaces::in_stream has the first.
struct ResidualGains {
  float input = 1;
  float branch = 1;
};

// Later layers may attend to the keys and values of the last one of their kind that has any.
enum class KeySharing { none, lends, borrows };

struct LayerKind {
  const SublayerKind* mixer = &kSoftmaxAttention;
  const SublayerKind* feed_forward = &kMlp;
  bool slides = false;  // Its attention keeps to the window, or to chunks of that length.
  LayerRotary rotary = LayerRotary::scaled;
  ResidualGains mixer_gains;
  ResidualGains feed_forward_gains;
  KeySharing sharing = KeySharing::none;
  bool keys_as_values = false;  // One projection gives both.
  int64_t mlp_multiple = 1;     // Of the MLP's width.
};

// Queries at position p are multiplied by 1 + gain * ln(1 + floor((p + offset) / step)).
struct TemperatureShape {
  float gain = 0;
  int64_t step = 1;
  int64_t offset = 0;
  LayerRotary layers = LayerRotary::none;  // Only those of this kind have it.
};

struct LatentShape {
  int64_t query_rank = 0;  // Zero if queries come straight from the input.
  int64_t kv_rank = 0;
};

// DeepSeek's sparse attention.
struct IndexerShape {
  int64_t heads = 0;
  int64_t dim = 0;
  int64_t kept = 0;
};

struct RecurrentShape {
  int64_t heads = 0;
  int64_t key_heads = 0;
  int64_t key_dim = 0;
  int64_t value_dim = 0;
  int64_t taps = 0;  // Of a convolution over queries, keys and values.

  int64_t key_width() const { return key_heads * key_dim; }
  int64_t value_width() const { return heads * value_dim; }
  int64_t channels() const { return 2 * key_width() + value_width(); }
  // Throws InputError past the kernels' limits.
  void check(const std::string& source) const;
};

// How each token's experts are chosen.
struct Routing {
  int64_t experts = 0;
  int64_t chosen = 0;    // For each token.
  bool sigmoid = false;  // Gives an expert's weight, in place of a softmax over all.
  // Only experts of the best groups are chosen. A group counts as the sum of its `leaders` best.
  int64_t groups = 1;
  int64_t chosen_groups = 1;
  int64_t leaders = 1;
  bool renormalise = false;  // The chosen weights are made to add up to one.
  float gain = 1;            // And then multiplied by this.
};

struct ExpertShape {
  Routing routing;
  int64_t width = 0;
  int64_t shared_width = 0;  // Of an MLP that every token goes through.
  // Each expert's gate and up are one tensor, in two halves or interleaved.
  bool joined = false;
  bool interleaved = false;
  bool transposed = false;  // Joined ones are stored as [inputs, outputs].
};

// The shapes of parts that a family lacks are zero.
struct ModelConfig {
  Family family;
  bool multimodal = false;  // This is the text model of a larger one.
  int64_t vocabulary = 0;
  int64_t hidden = 0;
  int64_t intermediate = 0;
  int64_t layers = 0;
  std::vector<LayerKind> kinds;    // One for each layer.
  AttentionShape attention;        // With the window of the layers that slide.
  AttentionShape local_attention;  // Of kLocalAttention.
  bool chunked = false;            // The window does not move with the query.
  int64_t rotary_width = 0;
  TemperatureShape temperature;
  LatentShape latent;
  IndexerShape indexer;
  RecurrentShape recurrent;
  ExpertShape experts;
  Activation activation = Activation::silu;
  float norm_epsilon = 0;
  float logit_cap = 0;
  float embedding_gain = 1;
  float logit_gain = 1;
  int64_t layer_embedding = 0;     // The width of each layer's own.
  bool parallel_residual = false;  // The MLP reads the layer's input, and not attention's result.
  bool tied_embeddings = false;
  bool qkv_bias = false;
  bool output_bias = false;
  bool mlp_bias = false;
  RopeConfig rope;
  double local_base = 0;  // Zero if no layer has one.

  const AttentionShape& heads_of(const SublayerKind* mixer) const {
    return mixer == &kLocalAttention ? local_attention : attention;
  }
  // Radians a position before any scaling. No scaling turns a pair that the model keeps still.
  double frequency(int64_t pair) const {
    const bool still = !rope.folded.factors.empty() && pair >= turning_pairs(rope.folded);
    return still ? 0 : rope.rotary.frequency(pair);
  }
  // Of the layers that keep a base of their own, or zero.
  int64_t local_rotary_width() const {
    if (local_base == 0) return 0;
    return local_attention.heads > 0 ? local_attention.head_dim : 2 * rope.rotary.pairs;
  }
  // Those before the first that borrows keys.
  int64_t layers_with_keys() const {
    return std::ranges::find(kinds, KeySharing::borrows, &LayerKind::sharing) - kinds.begin();
  }
  int64_t query_width() const { return attention.query_width(); }
  int64_t kv_width() const { return attention.kv_width(); }
  // What latent attention expands a latent to: each head's plain key, and its value.
  int64_t expanded_width() const {
    return attention.heads * (attention.head_dim - rotary_width + attention.value_dim());
  }
  Norm norm(const Weight& gain, const Weight& bias = {}) const {
    return {gain, bias, norm_epsilon, family.gain_offset, family.layer_norm};
  }
};

// A soft cap, or zero if there is none.
float read_cap(const Fields& config, const char* key);

// Of a whole config.json, which may be a multimodal one.
bool is_supported_architecture(const Json& json);

// The sizes and the kinds of layers, for a family that runs. It leaves out the activation and the
// scaling, and lets pass keys that are not implemented.
ModelConfig read_shape(const TextConfig& text);

// Throws InputError for an architecture or a key whose mathematics is not implemented.
ModelConfig parse_config(const Json& json, const std::string& source);
ModelConfig read_config(const fs::path& folder);

}  // namespace ropesearch
