// How each family of dense models differs from Llama. transformers' source is the authority.
#pragma once

#include "eval/io/words.h"

namespace ropesearch {

// Around attention and the MLP.
enum class NormPlaces { before, after, both };
// Of queries and keys, before they are rotated.
enum class QkNorm { none, each_head, all_heads };
// The layers that take the window, where the config has no `layer_types`.
enum class Sliding { none, all, from_max_window_layers, all_but_each_nth, those_without_rope };
// The tensors' names, and which of them are stored as one.
enum class TensorLayout { llama, phi3, gpt_neox };

struct Family {
  std::string_view model_type;
  Words keys;  // Those that it reads, of the keys that only some families have.
  TensorLayout layout = TensorLayout::llama;
  NormPlaces norms = NormPlaces::before;
  QkNorm qk_norm = QkNorm::none;
  Sliding sliding = Sliding::none;
  bool always_qkv_bias = false;
  bool layer_norm = false;        // With a mean and a bias, in place of RMSNorm.
  bool plain_mlp = false;         // With biases and no gate.
  float gain_offset = 0;          // Added to every norm's stored gain.
  bool scaled_embedding = false;  // By the root of the hidden size.
  const char* activation_key = "hidden_act";
};

// Null for any other type.
const Family* find_family(std::string_view model_type);
std::string family_names();

// Multimodal types whose text model runs on text as it would alone.
inline constexpr Words kWrappers{"gemma3 llava mistral3"};

}  // namespace ropesearch
