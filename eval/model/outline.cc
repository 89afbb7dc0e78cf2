#include "eval/model/outline.h"

#include <algorithm>

#include "eval/model/text_config.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

void count_layers(Outline& outline, const Fields& config) {
  const int64_t layers = config.count("num_hidden_layers");
  const bool switched_off = !config.flag("use_sliding_window", !outline.family.starts_with("qwen"));
  outline.size.window = switched_off ? 0 : config.count("sliding_window", 0, 0);
  const Json types = outline.config.value("layer_types", Json());
  if (types.is_array()) {
    outline.size.full_layers = std::ranges::count(types, Json("full_attention"));
    outline.size.sliding_layers = std::ranges::count(types, Json("sliding_attention"));
  } else if (config.has("full_attention_interval")) {
    outline.size.full_layers = layers / config.count("full_attention_interval");
  } else if (outline.size.window == 0) {
    outline.size.full_layers = layers;
  } else {
    const int64_t every = config.count("sliding_window_pattern", layers + 1);
    outline.size.full_layers =
        std::min(config.count("max_window_layers", layers / every, 0), layers);
    outline.size.sliding_layers = layers - outline.size.full_layers;
  }
  outline.size.linear_layers = layers - outline.size.full_layers - outline.size.sliding_layers;
  if (outline.size.window == 0)
    outline.size.full_layers += std::exchange(outline.size.sliding_layers, 0);
}

// Sets the widths, and returns the parameters of one layer's attention.
double size_attention(Outline& outline, const Fields& config) {
  const int64_t heads = config.count("num_attention_heads");
  const auto hidden = static_cast<double>(config.count("hidden_size"));
  const auto all_heads = [&](int64_t width) { return static_cast<double>(heads * width); };
  if (config.has("kv_lora_rank")) {  // MLA caches one latent and one rotary key for all heads.
    const int64_t latent = config.count("kv_lora_rank");
    const int64_t plain = config.count("qk_nope_head_dim");
    const int64_t value = config.count("v_head_dim");
    const auto query_rank = static_cast<double>(config.count("q_lora_rank", 0, 0));
    outline.rotary_width = config.count("qk_rope_head_dim");
    outline.size.cached_values = latent + outline.rotary_width;
    outline.size.attention_width = heads * (plain + outline.rotary_width + value);
    const double queries = all_heads(plain + outline.rotary_width);
    return (query_rank > 0 ? query_rank * (hidden + queries) : hidden * queries) +
           hidden * (static_cast<double>(outline.size.cached_values) + all_heads(value)) +
           static_cast<double>(latent) * all_heads(plain + value);
  }
  const int64_t width = config.count("head_dim", config.count("hidden_size") / heads);
  outline.rotary_width = rotary_width(config, width);
  outline.size.cached_values = 2 * config.count("num_key_value_heads", heads) * width;
  outline.size.attention_width = 2 * heads * width;
  return hidden * static_cast<double>(outline.size.cached_values + outline.size.attention_width);
}

void count_parameters(Outline& outline, const Fields& config, double attention) {
  const auto number = [&](const char* key, double otherwise) {
    return config.number(key, otherwise);
  };
  const double hidden = config.number("hidden_size");
  const double layers = config.number("num_hidden_layers");
  const double width = config.number("intermediate_size");
  const double experts =
      number("n_routed_experts", number("num_local_experts", number("num_experts", 0)));
  const double sparse_layers = experts > 0 ? layers - number("first_k_dense_replace", 0) : 0;
  const double expert = sparse_layers * 3 * hidden * number("moe_intermediate_size", width);
  const double always = layers * attention + (layers - sparse_layers) * 3 * hidden * width +
                        expert * number("n_shared_experts", 0);
  const double tables = config.flag("tie_word_embeddings", false) ? 1 : 2;
  outline.size.active_parameters = always + expert * number("num_experts_per_tok", 0);
  outline.size.parameters =
      always + expert * experts + tables * hidden * config.number("vocab_size");
}

}  // namespace

Outline make_outline(const Json& json, const std::string& source) {
  Outline outline{.source = source, .config = text_config(json, source)};
  const Fields config(outline.config, source);
  outline.family = config.text("model_type");
  if (config.has("n_positions") || config.has("type_vocab_size") || config.flag("alibi", false)) {
    throw InputError("{}: \"{}\" has no rotary embedding to extend", source, outline.family);
  }
  if (const Family* family = find_family(outline.family)) {
    const ModelConfig shape = read_shape(config, *family);
    outline.rotary_width = shape.rotary_width;
    outline.size = measure_model(shape);
  } else {
    count_layers(outline, config);
    count_parameters(outline, config, size_attention(outline, config));
  }
  if (outline.rotary_width < 2 || outline.rotary_width > kMaxHeadDim) {
    throw InputError("{}: the rotary width is {}; expected 2 to {}", source, outline.rotary_width,
                     kMaxHeadDim);
  }
  return outline;
}

Outline read_outline(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  return make_outline(read_json(path), path.string());
}

}  // namespace ropesearch
