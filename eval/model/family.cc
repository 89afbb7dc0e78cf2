#include "eval/model/family.h"

namespace ropesearch {
namespace {

constexpr Family kFamilies[] = {
    {.model_type = "llama", .keys = {"attention_bias mlp_bias"}},
    {.model_type = "mistral", .keys = {"sliding_window layer_types"}, .sliding = Sliding::all},
    {.model_type = "qwen2",
     .keys = {"use_sliding_window sliding_window layer_types dual_chunk_attention_config"},
     .sliding = Sliding::from_max_window_layers,
     .always_qkv_bias = true},
    {.model_type = "qwen3",
     .keys = {"attention_bias use_sliding_window sliding_window layer_types "
              "dual_chunk_attention_config"},
     .qk_norm = QkNorm::each_head,
     .sliding = Sliding::from_max_window_layers},
    {.model_type = "phi3",
     .keys = {"sliding_window partial_rotary_factor"},
     .layout = TensorLayout::phi3,
     .sliding = Sliding::all},
    {.model_type = "smollm3",
     .keys =
         {"attention_bias mlp_bias use_sliding_window sliding_window layer_types no_rope_layers"},
     .sliding = Sliding::those_without_rope},
    {.model_type = "gpt_neox",
     .keys =
         {"attention_bias partial_rotary_factor use_parallel_residual rotary_pct rotary_emb_base"},
     .layout = TensorLayout::gpt_neox,
     .layer_norm = true,
     .plain_mlp = true},
    {.model_type = "olmo2",
     .keys = {"attention_bias"},
     .norms = NormPlaces::after,
     .qk_norm = QkNorm::all_heads},
    {.model_type = "gemma2",
     .keys = {"attention_bias sliding_window layer_types query_pre_attn_scalar "
              "attn_logit_softcapping final_logit_softcapping"},
     .norms = NormPlaces::both,
     .sliding = Sliding::all_but_each_nth,
     .gain_offset = 1,
     .scaled_embedding = true,
     .activation_key = "hidden_activation"},
    {.model_type = "gemma3_text",
     .keys = {"attention_bias sliding_window layer_types query_pre_attn_scalar "
              "final_logit_softcapping rope_local_base_freq"},
     .norms = NormPlaces::both,
     .qk_norm = QkNorm::each_head,
     .sliding = Sliding::all_but_each_nth,
     .gain_offset = 1,
     .scaled_embedding = true,
     .activation_key = "hidden_activation"},
    {.model_type = "mixtral",
     .keys = {"sliding_window num_experts num_local_experts"},
     .experts = ExpertStyle::mixtral,
     .sliding = Sliding::all},
    {.model_type = "qwen3_moe",
     .keys = {"attention_bias use_sliding_window sliding_window num_experts num_local_experts "
              "dual_chunk_attention_config"},
     .experts = ExpertStyle::qwen,
     .qk_norm = QkNorm::each_head,
     .sliding = Sliding::all},
    {.model_type = "deepseek_v2",
     .keys = {"attention_bias mlp_bias kv_lora_rank num_experts n_routed_experts"},
     .attention = &kLatentAttention,
     .experts = ExpertStyle::deepseek_v2,
     .adjacent_pairs = true},
    {.model_type = "deepseek_v3",
     .keys = {"attention_bias kv_lora_rank num_experts num_local_experts n_routed_experts "
              "rope_interleave"},
     .attention = &kLatentAttention,
     .experts = ExpertStyle::deepseek_v3,
     .adjacent_pairs = true},
    {.model_type = "deepseek_v32",
     .keys = {"attention_bias kv_lora_rank num_experts num_local_experts n_routed_experts "
              "index_topk mlp_layer_types"},
     .attention = &kLatentAttention,
     .experts = ExpertStyle::deepseek_v3,
     .adjacent_pairs = true},
    {.model_type = "llama4_text",
     .keys = {"attention_bias attention_chunk_size layer_types no_rope_layers use_qk_norm "
              "attn_temperature_tuning num_experts num_local_experts"},
     .experts = ExpertStyle::llama4,
     .qk_norm = QkNorm::after_rotation,
     .sliding = Sliding::those_with_rope,
     .adjacent_pairs = true},
    {.model_type = "qwen3_next",
     .keys = {"attention_bias partial_rotary_factor num_experts shared_expert_intermediate_size"},
     .linear_attention = &kDeltaNet,
     .experts = ExpertStyle::qwen,
     .qk_norm = QkNorm::each_head,
     .gain_offset = 1,
     .gated_attention = true},
    {.model_type = "minimax",
     .keys = {"sliding_window num_experts num_local_experts"},
     .linear_attention = &kLightning,
     .experts = ExpertStyle::mixtral,
     .norms = NormPlaces::in_stream,
     .sliding = Sliding::all},
};

}  // namespace

const Family* find_family(std::string_view model_type) {
  for (const Family& family : kFamilies) {
    if (family.model_type == model_type) return &family;
  }
  return nullptr;
}

std::string family_names() {
  std::string names;
  for (const Family& family : kFamilies)
    names.append(names.empty() ? "" : ", ").append(family.model_type);
  return names;
}

}  // namespace ropesearch
