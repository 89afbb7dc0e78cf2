// The one description of each family: how it differs from Llama, how its configs are spelled, and
// which engines run a scaling for it. transformers' source is the authority.
#pragma once

#include <variant>
#include <vector>

#include "eval/io/words.h"
#include "eval/model/kinds.h"
#include "eval/model/support.h"
#include "eval/rope/dialect.h"

namespace ropesearch {

// Around the mixer and the feed-forward part. One `in_stream` replaces the residual itself.
enum class NormPlaces { before, after, both, in_stream };
// Of queries and keys, before they are rotated. Llama 4's comes after, and has no weights.
enum class QkNorm { none, each_head, all_heads, after_rotation };
// The layers that take the window, where the config has no `layer_types`.
enum class Sliding {
  none,
  all,
  from_max_window_layers,
  alternate_below_max_window_layers,
  all_but_each_nth,
  those_without_rope,
  those_with_rope
};
// Whose names, keys and routing the experts have.
enum class ExpertStyle {
  none,
  mixtral,
  qwen,
  deepseek_v2,
  deepseek_v3,
  llama4,
  minimax_m2,
  gpt_oss,
  gemma4
};
// The tensors' names, and which of them are stored as one.
enum class TensorLayout { llama, phi3, gpt_neox, glm };

// Where they are not Llama's. All but the last are below a layer's name.
struct TensorNames {
  const char* output = "self_attn.o_proj";
  const char* plain_up = nullptr;  // With these two, the MLP has no gate.
  const char* plain_down = nullptr;
  // Where norms follow the parts.
  const char* after_mixer_norm = "post_attention_layernorm";
  const char* feed_forward_norm = "pre_feedforward_layernorm";
  const char* after_feed_forward_norm = "post_feedforward_layernorm";
  const char* final_norm = "model.norm";
};

// Whether some projections have a bias: by a key, or else whatever the config says.
struct Bias {
  const char* key = nullptr;
  bool otherwise = false;
};

using ConfigValue = std::variant<std::nullptr_t, bool, int, double, const char*>;

struct ConfigKey {
  const char* key;
  ConfigValue value;
};

struct Family {
  std::string_view model_type;
  bool runs = true;  // Without it, only `engines` is known.
  // With no window and with SiLU, its weights and Llama's keys decide its losses. The fingerprint
  // depends on this, so it must never change for a family.
  bool llama_like = false;
  Words keys;         // Those that it reads, of the keys that only some families have.
  Words unread_keys;  // Those of them that its published configs have, and transformers ignores.
  const SublayerKind* attention = &kSoftmaxAttention;
  const SublayerKind* linear_attention = nullptr;
  ExpertStyle experts = ExpertStyle::none;
  bool joined_experts = false;  // Qwen's are published as ExpertShape::joined has them.
  TensorLayout layout = TensorLayout::llama;
  TensorNames names;
  NormPlaces norms = NormPlaces::before;
  QkNorm qk_norm = QkNorm::none;
  Sliding sliding = Sliding::none;
  Bias qkv_bias{"attention_bias"};
  Bias output_bias{"attention_bias"};
  Bias mlp_bias{"mlp_bias"};
  bool head_bias = false;
  bool layer_norm = false;  // With a mean, in place of RMSNorm.
  bool norm_bias = false;
  bool always_parallel = false;    // The residual, whatever the config says.
  bool one_parallel_norm = false;  // Under a parallel residual, both parts read the same norm.
  float gain_offset = 0;           // Added to every norm's stored gain.
  bool scaled_embedding = false;   // By the root of the hidden size.
  bool adjacent_pairs = false;     // Rotary pairs are (2 i, 2 i + 1).
  bool gated_attention = false;    // The queries' projection also gives a gate on the output.
  bool has_sinks = false;
  bool normed_values = false;  // By a norm with no weights, on each head.
  bool unscaled_scores = false;
  bool has_layer_gains = false;  // Each layer ends by multiplying the residual by a stored number.
  bool renormalised = false;     // Qwen's experts, whatever `norm_topk_prob` says.
  bool gelu_means_tanh = false;
  const char* activation_key = "hidden_act";
  const char* epsilon_key = "rms_norm_eps";
  RopeDialect rope;
  // What transformers supplies for an absent key, where that differs from Llama's.
  std::vector<ConfigKey> defaults;
  // Further ones for a `text_config`, which is often saved as only what differs from them.
  std::vector<ConfigKey> nested_defaults;
  Engines engines;
};

// An unlisted type gets a family that does not run, and that no engine is known to take.
const Family& find_family(std::string_view model_type);
// Of those that run.
std::string family_names();

// A multimodal type whose text model runs on text as it would alone.
struct Wrapper {
  std::string_view model_type;
  bool tied_embeddings = false;  // Where its config does not say.
};

// Null for any other type.
const Wrapper* find_wrapper(std::string_view model_type);
std::string wrapper_names();

}  // namespace ropesearch
