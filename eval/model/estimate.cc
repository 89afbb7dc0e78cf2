#include "eval/model/estimate.h"

#include <algorithm>
#include <utility>

namespace ropesearch {
namespace {

void count_layers(const TextConfig& text, ModelSize& size) {
  const Fields config = text.fields();
  const int64_t layers = config.count("num_hidden_layers");
  // A config in Qwen's style names a window, and leaves it off unless it says otherwise.
  const bool switched_off = !config.flag("use_sliding_window", !config.has("max_window_layers"));
  size.window = switched_off ? 0 : config.count("sliding_window", 0, 0);
  const Json types = text.json.value("layer_types", Json());
  if (types.is_array()) {
    size.full_layers = std::ranges::count(types, Json("full_attention"));
    size.sliding_layers = std::ranges::count(types, Json("sliding_attention"));
  } else if (config.has("full_attention_interval")) {
    size.full_layers = layers / config.count("full_attention_interval");
  } else if (size.window == 0) {
    size.full_layers = layers;
  } else {
    const int64_t every = config.count("sliding_window_pattern", layers + 1);
    size.full_layers = std::min(config.count("max_window_layers", layers / every, 0), layers);
    size.sliding_layers = layers - size.full_layers;
  }
  size.linear_layers = layers - size.full_layers - size.sliding_layers;
  if (size.window == 0) size.full_layers += std::exchange(size.sliding_layers, 0);
}

// Sets the widths, and returns the parameters of one layer's attention.
double size_attention(const TextConfig& text, ModelSize& size) {
  const Fields config = text.fields();
  const int64_t heads = config.count("num_attention_heads");
  const auto hidden = static_cast<double>(config.count("hidden_size"));
  const auto all_heads = [&](int64_t width) { return static_cast<double>(heads * width); };
  if (config.has("kv_lora_rank")) {  // MLA caches one latent and one rotary key for all heads.
    const int64_t latent = config.count("kv_lora_rank");
    const int64_t plain = config.count("qk_nope_head_dim");
    const int64_t value = config.count("v_head_dim");
    const auto query_rank = static_cast<double>(config.count("q_lora_rank", 0, 0));
    const int64_t rotary = estimate_rotary_width(text);
    size.cached_values = latent + rotary;
    size.attention_width = heads * (plain + rotary + value);
    const double queries = all_heads(plain + rotary);
    return (query_rank > 0 ? query_rank * (hidden + queries) : hidden * queries) +
           hidden * (static_cast<double>(size.cached_values) + all_heads(value)) +
           static_cast<double>(latent) * all_heads(plain + value);
  }
  const int64_t width = text.head_dim();
  size.cached_values = 2 * config.count("num_key_value_heads", heads) * width;
  size.attention_width = 2 * heads * width;
  return hidden * static_cast<double>(size.cached_values + size.attention_width);
}

void count_parameters(const Fields& config, double attention, ModelSize& size) {
  const auto number = [&](const char* key, double otherwise) {
    return config.number(key, otherwise);
  };
  const double hidden = config.number("hidden_size");
  const double layers = config.number("num_hidden_layers");
  const double width = config.number("intermediate_size", 0);  // Absent if all layers are sparse.
  const double experts =
      number("n_routed_experts", number("num_local_experts", number("num_experts", 0)));
  const double sparse_layers = experts > 0 ? layers - number("first_k_dense_replace", 0) : 0;
  const double expert = sparse_layers * 3 * hidden * number("moe_intermediate_size", width);
  const double always = layers * attention + (layers - sparse_layers) * 3 * hidden * width +
                        expert * number("n_shared_experts", 0);
  const double tables = config.flag("tie_word_embeddings", false) ? 1 : 2;
  size.active_parameters = always + expert * number("num_experts_per_tok", 0);
  size.parameters = always + expert * experts + tables * hidden * config.number("vocab_size");
}

}  // namespace

int64_t estimate_rotary_width(const TextConfig& text) {
  const Fields config = text.fields();
  return text.rope.latent ? config.count("qk_rope_head_dim")
                          : text.rope.rotary_width(text.head_dim());
}

ModelSize estimate_size(const TextConfig& text) {
  ModelSize size;
  count_layers(text, size);
  const double attention = size_attention(text, size);
  count_parameters(text.fields(), attention, size);
  return size;
}

}  // namespace ropesearch
