#include "eval/model/unlisted.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <boost/algorithm/string/split.hpp>

namespace ropesearch {
namespace {

using Keys = std::vector<std::string>;

// Those that are read here, and those that many families have and that no cache depends on.
constexpr Words kUsualKeys{
    "model_type architectures auto_map transformers_version _name_or_path use_cache hidden_size "
    "num_hidden_layers num_attention_heads num_key_value_heads head_dim layer_types sliding_window "
    "use_sliding_window max_window_layers pretraining_tp quantization_config quantization "
    "first_k_dense_replace decoder_sparse_step n_group num_nextn_predict_layers clip_qkv "
    "tie_word_embeddings max_position_embeddings original_max_position_embeddings rope_theta "
    "rope_scaling rope_parameters partial_rotary_factor"};
// A key with one of these words is about something else than which keys and values are cached.
constexpr Words kOtherWords{
    "act activation bias dropout dtype eps epsilon expert experts ffn init initializer "
    "intermediate logit logits loss mlp moe multiplier norm layernorm pdrop routed router scale "
    "scaling scoring token topk vocab"};
constexpr Words kRotaryWords{"rope rotary nope mrope ntk alibi position positional"};
// Such hybrids often have no positions at all, whatever base their config states.
constexpr Words kRecurrentWords{"mamba ssm"};
// Other names for the width of a head.
constexpr Words kWidthKeys{"kv_channels attention_head_dim global_head_dim per_layer_config"};
constexpr Words kLatentKeys{"qk_rope_head_dim qk_nope_head_dim rope_interleave"};
constexpr Words kHarmlessInDict{"mrope_section mrope_interleaved finetuned"};

bool has_word(const std::string& key, Words words) {
  Keys parts;
  boost::split(parts, key, [](char letter) { return letter == '_'; });
  return std::ranges::any_of(parts, [&](const std::string& part) { return words.has(part); });
}

// A switch that is off changes nothing, unless it switches positions off.
Keys unusual_keys(const TextConfig& text) {
  Keys keys = text.fields().keys();
  std::erase_if(keys, [&](const std::string& key) {
    const bool off = text.json[key] == false && !Words{"use_rope use_mem_rope"}.has(key);
    return kUsualKeys.has(key) || off;
  });
  return keys;
}

std::string may_change(const Keys& keys) {
  constexpr size_t kMostNamed = 6;
  return fmt::format("{:.60}{} may change it",
                     fmt::join(std::span(keys).first(std::min(keys.size(), kMostNamed)), ", "),
                     keys.size() > kMostNamed ? " and other keys" : "");
}

std::string left_to_family(std::string_view what) {
  return fmt::format("the config leaves {} to the family's default", what);
}

// Zero if the config does not give it. A `text_config` often leaves out a family's own default.
int64_t head_width(const TextConfig& text, const Architecture& model) {
  const Fields config = text.fields();
  if (config.has("head_dim") || model.spelling.nested) return config.count("head_dim", 0, 0);
  return model.hidden / config.count("num_attention_heads", INT32_MAX);
}

std::string why_no_rotary(const TextConfig& text, const Architecture& model) {
  const RopeParameters dict = text.rope.parameters();
  Keys keys = unusual_keys(text);
  std::erase_if(keys, [&](const std::string& key) {
    if (text.rope.latent && (kLatentKeys.has(key) || key == "indexer_rope_interleave")) return true;
    return !has_word(key, kRotaryWords) && !has_word(key, kRecurrentWords) && !kWidthKeys.has(key);
  });
  Keys read;
  RopeParameters::fields(dict, [&](const char* key, const auto&) { read.emplace_back(key); });
  std::ranges::copy_if(dict.keys, std::back_inserter(keys), [&](const std::string& key) {
    return std::ranges::count(read, key) == 0 && !kHarmlessInDict.has(key);
  });
  if (!keys.empty()) return may_change(keys);
  if (!text.rope.malformed.empty()) return text.rope.malformed;
  if (!text.rope.rope_theta && !dict.rope_theta) return "the config states no base";
  if (!text.rope.max_positions) return left_to_family(kLengthKey);
  return model.rotary_width < 2 ? left_to_family("the width of a head") : "";
}

std::string count_layers(const TextConfig& text, Architecture& model) {
  const Fields config = text.fields();
  ModelSize& size = model.size;
  const int64_t window =
      config.flag("use_sliding_window", true) ? config.count("sliding_window", 0, 0) : 0;
  if (!config.has("layer_types")) {
    if (window > 0) return "the config does not say which layers slide";
    size.full_layers = model.layers;
    return "";
  }
  const Keys types = config.texts("layer_types");
  for (const std::string& type : types) {
    if (type != "full_attention" && (type != "sliding_attention" || window == 0))
      return fmt::format("it has layers of the type {:.60}", type);
  }
  if (std::ssize(types) != model.layers) return "layer_types has not one entry for each layer";
  size.full_layers = std::ranges::count(types, "full_attention");
  size.sliding_layers = model.layers - size.full_layers;
  if (size.sliding_layers > 0) size.window = window;
  return "";
}

// Returns why not, if it cannot.
std::string count_cache(const TextConfig& text, Architecture& model) {
  Keys keys = unusual_keys(text);
  std::erase_if(keys, [](const std::string& key) {
    return has_word(key, kOtherWords) && !has_word(key, kRecurrentWords);
  });
  if (!keys.empty()) return may_change(keys);
  const int64_t values =
      2 * text.fields().count("num_key_value_heads", 0, 0) * head_width(text, model);
  if (values == 0 || values > INT32_MAX || model.layers == 0 || model.layers > kMaxLayers)
    return left_to_family("its layers or its heads of keys");
  std::string why_not = count_layers(text, model);
  if (why_not.empty()) model.size.cached_values = values;
  return why_not;
}

}  // namespace

void read_unlisted(const TextConfig& text, Architecture& model) {
  model.rotary_width = text.rope.latent ? text.fields().count("qk_rope_head_dim", 0, 0)
                                        : text.rope.rotary_width(head_width(text, model));
  model.not_known = {.parameters = "a config does not list a family's tensors",
                     .cache = count_cache(text, model),
                     .rotary = why_no_rotary(text, model)};
}

}  // namespace ropesearch
