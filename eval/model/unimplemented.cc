#include "eval/model/unimplemented.h"

namespace ropesearch {
namespace {

// Keys that change the mathematics of some model, each with the value that changes nothing.
// clang-format off
constexpr ConfigKey kNeutralValues[] = {
    {"attention_bias", false}, {"mlp_bias", false}, {"lm_head_bias", false},
    {"use_sliding_window", false}, {"sliding_window", nullptr}, {"attention_chunk_size", nullptr},
    {"dual_chunk_attention_config", nullptr}, {"use_bidirectional_attention", false},
    {"is_causal", true}, {"query_pre_attn_scalar", nullptr}, {"attn_logit_softcapping", nullptr},
    {"final_logit_softcapping", nullptr}, {"clip_qkv", nullptr}, {"use_qk_norm", false},
    {"qk_layernorm", false}, {"kv_lora_rank", nullptr}, {"use_parallel_residual", false},
    {"per_layer_config", nullptr}, {"attention_multiplier", nullptr}, {"embedding_multiplier", 1},
    {"residual_multiplier", 1}, {"logits_scaling", 1}, {"logit_scale", 1}, {"scale_emb", 1},
    {"scale_depth", nullptr}, {"num_experts", 0}, {"num_local_experts", 0},
    {"n_routed_experts", 0}, {"moe_layer_freq", 1}, {"index_topk", nullptr},
    {"attn_temperature_tuning", false}, {"no_rope_layers", nullptr},
    {"rope_local_base_freq", nullptr}, {"rotary_pct", 1}, {"rotary_emb_base", nullptr},
    {"rope_interleaved", false}, {"rope_traditional", false}, {"rope_ratio", 1}, {"alibi", false}};
// clang-format on
constexpr Words kUnimplementedRopeKeys{"llama_4_scaling_beta alpha"};

// It asks for what the family does anyway, or another key switches it off.
bool is_idle(const TextConfig& text, std::string_view key) {
  if (key == "sliding_window") return text.json.value("use_sliding_window", Json()) == false;
  return key == "use_qk_norm" && text.family->qk_norm != QkNorm::none;
}

}  // namespace

std::vector<std::string> find_unimplemented(const TextConfig& text) {
  const Fields config = text.fields();
  std::vector<std::string> causes;
  const auto expect = [&](const char* key, const Json& found, const ConfigValue& neutral) {
    if (text.family->keys.has(key) || found == json_of(neutral) || is_idle(text, key)) return;
    causes.push_back(fmt::format(
        "{}: \"{}\" is {:.60}, which is not implemented for {}; remove the key if the model does "
        "not use it",
        text.source, key, found.dump(), text.model_type));
  };
  for (const auto& [key, neutral] : kNeutralValues) {
    if (config.has(key)) expect(key, text.json[key], neutral);
  }
  expect("partial_rotary_factor", text.rope.partial_rotary_factor, 1);
  const RopeParameters dict = text.rope.parameters();
  for (const std::string& key : dict.keys) {
    if (kUnimplementedRopeKeys.has(key))
      causes.push_back(fmt::format("{}: \"{}\" is not implemented", dict.source, key));
  }
  return causes;
}

}  // namespace ropesearch
