#include "eval/model/config.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "eval/model/layer_kinds.h"
#include "eval/model/text_config.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// Keys that change the mathematics of some model, each with the value that changes nothing.
constexpr const char* kNeutralValues = R"({
  "attention_bias": false, "mlp_bias": false, "lm_head_bias": false,
  "use_sliding_window": false, "sliding_window": null, "attention_chunk_size": null,
  "dual_chunk_attention_config": null, "use_bidirectional_attention": false, "is_causal": true,
  "query_pre_attn_scalar": null, "attn_logit_softcapping": null, "final_logit_softcapping": null,
  "clip_qkv": null, "use_qk_norm": false, "qk_layernorm": false, "kv_lora_rank": null,
  "use_parallel_residual": false, "per_layer_config": null,
  "attention_multiplier": null, "embedding_multiplier": 1, "residual_multiplier": 1,
  "logits_scaling": 1, "logit_scale": 1, "scale_emb": 1, "scale_depth": null,
  "num_experts": 0, "num_local_experts": 0, "n_routed_experts": 0, "moe_layer_freq": 1,
  "index_topk": null, "attn_temperature_tuning": false,
  "partial_rotary_factor": 1, "no_rope_layers": null, "rope_local_base_freq": null,
  "rotary_pct": 1, "rotary_emb_base": null,
  "rope_interleaved": false, "rope_traditional": false, "rope_ratio": 1, "alibi": false})";
constexpr const char* kUnimplementedRopeKeys[] = {"mrope_section", "llama_4_scaling_beta", "alpha"};

void refuse_unimplemented(const Json& json, const Fields& config, const Family& family) {
  const Json neutral = Json::parse(kNeutralValues);
  for (const auto& [key, value] : neutral.items()) {
    if (family.keys.has(key) || !config.has(key) || json[key] == value) continue;
    throw InputError(
        "{}: \"{}\" is {:.60}, which is not implemented for {}; remove the key if the model does "
        "not use it",
        config.source(), key, json[key].dump(), family.model_type);
  }
  const Fields dict = rope_dict(config);
  for (const char* key : kUnimplementedRopeKeys) {
    if (dict.has(key)) throw InputError("{}: \"{}\" is not implemented", dict.source(), key);
  }
}

// transformers takes GPT-NeoX's own keys or their defaults, and other engines the usual ones.
void refuse_two_spellings(const Fields& given) {
  const auto expect = [&](const char* usual, const char* own, double otherwise) {
    const double taken = given.number(own, rope_dict(given).number(usual, otherwise));
    if (given.number(usual, taken) == taken) return;
    throw InputError("{}: \"{}\" is {}, but GPT-NeoX reads \"{}\", which is {}; make them equal",
                     given.source(), usual, given.number(usual), own, taken);
  };
  expect("rope_theta", "rotary_emb_base", 10000);
  expect("partial_rotary_factor", "rotary_pct", 0.25);
}

Activation read_activation(const Fields& config, const char* key) {
  const std::string name = config.text(key, "silu");
  if (Words{"silu swish"}.has(name)) return Activation::silu;
  if (name == "gelu") return Activation::gelu;
  if (Words{"gelu_pytorch_tanh gelu_new gelu_fast"}.has(name)) return Activation::tanh_gelu;
  throw InputError("{}: {} is \"{}\"; expected SiLU or a form of GELU", config.source(), key, name);
}

std::string type_of(const Json& config) {
  const bool named = config.contains("model_type") && config["model_type"].is_string();
  return named ? config["model_type"].get<std::string>() : "";
}

}  // namespace

void RecurrentShape::check(const std::string& source) const {
  if (key_dim > kMaxRecurrentKeyDim || value_dim > kMaxHeadDim) {
    throw InputError(
        "{}: linear attention has keys of {} and values of {} a head, past the limits of {} and "
        "{}",
        source, key_dim, value_dim, kMaxRecurrentKeyDim, kMaxHeadDim);
  }
}

ModelConfig read_shape(const Fields& config, const Family& family) {
  const bool attention_bias = config.flag("attention_bias", false);
  ModelConfig model{
      .family = family,
      .vocabulary = config.count("vocab_size"),
      .hidden = config.count("hidden_size"),
      .layers = config.count("num_hidden_layers"),
      .norm_epsilon = static_cast<float>(family.layer_norm ? config.positive("layer_norm_eps", 1e-5)
                                                           : config.positive("rms_norm_eps", 1e-6)),
      .logit_cap = read_cap(config, "final_logit_softcapping"),
      .parallel_residual = config.flag("use_parallel_residual", false),
      .tied_embeddings = config.flag("tie_word_embeddings", false),
      .qkv_bias = attention_bias || family.always_qkv_bias,
      .output_bias = attention_bias,
      .local_base =
          family.keys.has("rope_local_base_freq") ? config.positive("rope_local_base_freq") : 0};
  if (model.layers > kMaxLayers) {
    throw InputError("{}: {} layers are past the limit of {}", config.source(), model.layers,
                     kMaxLayers);
  }
  family.attention->read(config, model);
  if (model.rotary_width < 2 || model.rotary_width % 2 != 0) {
    throw InputError("{}: the rotary width is {}; expected an even number from 2 on",
                     config.source(), model.rotary_width);
  }
  model.kinds = read_layer_kinds(config, model);
  if (std::ranges::none_of(model.kinds, &LayerKind::slides)) model.attention.window = 0;
  if (family.linear_attention != nullptr) family.linear_attention->read(config, model);
  kMlp.read(config, model);
  if (family.experts != ExpertStyle::none) kExperts.read(config, model);
  return model;
}

float read_cap(const Fields& config, const char* key) {
  return config.has(key) ? static_cast<float>(config.positive(key)) : 0;
}

bool is_supported_architecture(const Json& json) {
  const bool nested = json.contains("text_config") && !json["text_config"].is_null();
  return nested == kWrappers.has(type_of(json)) &&
         find_family(type_of(nested ? json["text_config"] : json)) != nullptr;
}

ModelConfig parse_config(const Json& json, const std::string& source) {
  const Fields whole(json, source);
  const std::string type = whole.text("model_type");
  const bool multimodal = whole.has("text_config");
  if (!is_supported_architecture(json)) {
    throw InputError(
        "{}: unknown architecture: model_type is \"{}\"; expected one of {}, alone or as the "
        "text_config of one of: {}",
        source, multimodal && kWrappers.has(type) ? type_of(json["text_config"]) : type,
        family_names(), kWrappers.text);
  }
  Json text = text_config(json, source);
  const Fields config(text, multimodal ? source + ": text_config" : source);
  const Family& family = *find_family(config.text("model_type"));
  // mlx writes the second key.
  for (const char* key : {"quantization_config", "quantization"}) {
    if (!whole.has(key) && !config.has(key)) continue;
    throw InputError("{}: the weights are quantised; use the bf16, f16 or f32 checkpoint", source);
  }
  refuse_unimplemented(text, config, family);
  if (family.layout == TensorLayout::gpt_neox)
    refuse_two_spellings(multimodal ? whole.object("text_config") : whole);
  // Gemma 3 reads this only inside the dict.
  if (family.keys.has("rope_local_base_freq")) text.erase("original_max_position_embeddings");

  ModelConfig model = read_shape(config, family);
  model.activation = read_activation(config, family.activation_key);
  model.rope = read_rope_config(config, model.rotary_width);
  model.multimodal = multimodal;
  if (multimodal)
    model.tied_embeddings |= whole.flag("tie_word_embeddings", !Words{"llava llama4"}.has(type));
  return model;
}

ModelConfig read_config(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  return parse_config(read_json(path), path.string());
}

}  // namespace ropesearch
