#include "eval/model/text_config.h"

#include <nlohmann/json.hpp>

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr const char* kPartial = "partial_rotary_factor";

// What transformers supplies for an absent key, where that differs from Llama's.
constexpr const char* kDefaults = R"({
  "mistral": {"sliding_window": 4096},
  "qwen2": {"sliding_window": 4096, "max_window_layers": 28},
  "qwen3": {"sliding_window": 4096, "max_window_layers": 28, "head_dim": 128},
  "phi3": {"rms_norm_eps": 1e-5, "original_max_position_embeddings": 4096},
  "smollm3": {"rope_theta": 2e6, "tie_word_embeddings": true, "no_rope_layer_interval": 4},
  "gpt_neox": {"partial_rotary_factor": 0.25, "hidden_act": "gelu", "attention_bias": true,
               "use_parallel_residual": true},
  "olmo2": {"rms_norm_eps": 1e-5},
  "gemma2": {"sliding_window": 4096, "sliding_window_pattern": 2, "head_dim": 256,
             "tie_word_embeddings": true, "hidden_activation": "gelu_pytorch_tanh",
             "query_pre_attn_scalar": 256, "attn_logit_softcapping": 50,
             "final_logit_softcapping": 30},
  "gemma3_text": {"sliding_window": 4096, "sliding_window_pattern": 6, "head_dim": 256,
                  "tie_word_embeddings": true, "hidden_activation": "gelu_pytorch_tanh",
                  "query_pre_attn_scalar": 256, "rope_theta": 1e6, "rope_local_base_freq": 1e4,
                  "num_attention_heads": 8, "num_key_value_heads": 4, "vocab_size": 262208,
                  "max_position_embeddings": 131072},
  "mixtral": {"rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_experts": 8, "num_experts_per_tok": 2},
  "qwen3_moe": {"sliding_window": 4096, "num_experts": 128, "num_experts_per_tok": 8,
                "moe_intermediate_size": 768},
  "deepseek_v2": {"q_lora_rank": 1536, "kv_lora_rank": 512, "num_experts": 64,
                  "moe_intermediate_size": 1407, "n_shared_experts": 2},
  "deepseek_v3": {"q_lora_rank": 1536, "kv_lora_rank": 512, "num_experts": 256,
                  "num_experts_per_tok": 8, "moe_intermediate_size": 2048, "n_shared_experts": 1,
                  "first_k_dense_replace": 3, "n_group": 8, "topk_group": 4, "norm_topk_prob": true,
                  "routed_scaling_factor": 2.5},
  "deepseek_v32": {"index_topk": 2048, "index_head_dim": 128, "index_n_heads": 64},
  "llama4_text": {"rope_theta": 5e5, "rms_norm_eps": 1e-5, "head_dim": 128, "num_experts": 16,
                  "num_experts_per_tok": 1, "intermediate_size_mlp": 16384, "use_qk_norm": true,
                  "attention_chunk_size": 8192, "no_rope_layer_interval": 4,
                  "attn_temperature_tuning": true},
  "qwen3_next": {"full_attention_interval": 4, "partial_rotary_factor": 0.25, "head_dim": 256,
                 "num_experts": 512, "num_experts_per_tok": 10, "moe_intermediate_size": 512,
                 "shared_expert_intermediate_size": 512, "norm_topk_prob": true},
  "minimax": {"rope_theta": 1e6, "rms_norm_eps": 1e-5, "num_experts": 8,
              "num_experts_per_tok": 2}})";

// A `text_config` is often saved as only what differs from these.
constexpr const char* kSizeKeys[] = {
    "vocab_size",          "hidden_size",         "intermediate_size",      "num_hidden_layers",
    "num_attention_heads", "num_key_value_heads", "max_position_embeddings"};
constexpr const char* kSizes = R"({
  "llama": [32000, 4096, 11008, 32, 32, null, 2048],
  "mistral": [32000, 4096, 14336, 32, 32, 8, 131072],
  "llama4_text": [202048, 5120, 8192, 48, 40, 8, 131072],
  "qwen2": [151936, 4096, 22016, 32, 32, 32, 32768],
  "gemma3_text": [262208, 2304, 9216, 26, 8, 4, 131072]})";

// Gemma 3 has a dict for each type of layer.
void flatten_dicts(Json& config, const std::string& source) {
  const Json dicts = config.value("rope_parameters", Json());
  if (!dicts.contains("full_attention")) return;
  const Fields by_type(dicts, source + ": rope_parameters");
  if (by_type.has("sliding_attention") && config["model_type"] == "gemma3_text") {
    const Fields local = by_type.object("sliding_attention");
    if (local.text("rope_type", local.text("type", "default")) != "default") {
      throw InputError("{}: a scaling of the sliding layers is not implemented", local.source());
    }
    if (local.has("rope_theta")) config["rope_local_base_freq"] = local.number("rope_theta");
  }
  const Json& full = config["rope_parameters"] = dicts["full_attention"];
  if (full.contains("rope_theta")) config.emplace("rope_theta", Json(full["rope_theta"]));
}

void respell(Json& config, const std::string& family, const std::string& source) {
  for (const auto& [from, to] :
       {std::pair{"rotary_emb_base", "rope_theta"}, std::pair{"rotary_pct", kPartial}}) {
    if (config.contains(from)) config[to] = Json(config[from]);
  }
  flatten_dicts(config, source);
  if (const Fields dict = rope_dict(Fields(config, source)); dict.has(kPartial)) {
    config[kPartial] = dict.positive(kPartial);
  }
  for (const char* name : {"rope_scaling", "rope_parameters"}) {
    if (!config.contains(name) || !config[name].is_object()) continue;
    Json& dict = config[name];
    dict.erase(kPartial);
    for (const char* key : {"type", "rope_type"}) {
      // Early Phi-3 configs call longrope so.
      if (family == "phi3" && dict.value(key, Json()) == "yarn") dict[key] = "longrope";
    }
  }
}

}  // namespace

Json text_config(const Json& json, const std::string& source) {
  const bool nested = Fields(json, source).has("text_config");
  Json config = nested ? json["text_config"] : json;
  const std::string family = Fields(config, source).text("model_type");
  respell(config, family, source);
  const Json all = Json::parse(kDefaults);
  Json defaults = all.value(family, Json::object());
  if (family == "deepseek_v32") defaults.update(all["deepseek_v3"]);
  const Json sizes = nested ? Json::parse(kSizes).value(family, Json()) : Json();
  for (size_t i = 0; i < sizes.size(); ++i) defaults[kSizeKeys[i]] = sizes[i];
  if (rope_dict(Fields(config, source)).has("rope_theta")) defaults.erase("rope_theta");
  for (const auto& [key, value] : defaults.items()) config.emplace(key, Json(value));
  return config;
}

Fields rope_dict(const Fields& config) {
  static const Json kEmpty = Json::object();
  if (config.has("rope_scaling")) {
    Fields dict = config.object("rope_scaling");
    if (dict.has("rope_type") || dict.has("type") || !config.has("rope_parameters")) return dict;
  }
  return config.has("rope_parameters") ? config.object("rope_parameters")
                                       : Fields(kEmpty, config.source());
}

int64_t rotary_width(const Fields& config, int64_t head_dim) {
  const double factor = config.positive(kPartial, 1);
  if (factor > 1)
    throw InputError("{}: {} is {}; expected at most 1", config.source(), kPartial, factor);
  return static_cast<int64_t>(static_cast<double>(head_dim) * factor);
}

}  // namespace ropesearch
