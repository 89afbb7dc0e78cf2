// An engine is listed for a family only once its source was read for that family, or an export run.
#include "eval/model/family.h"

#include "eval/model/trained_length.h"

namespace ropesearch {
namespace {

constexpr EngineSupport kVector{Takes::vector};
constexpr EngineSupport kYarn{Takes::yarn};
constexpr EngineSupport kNothing{Takes::nothing};
constexpr EngineSupport kNoExport{Takes::no_export};
constexpr EngineSupport kNoModel{Takes::no_model};

// vLLM and SGLang have no model of their own for these, and run transformers'.
constexpr EngineSupport kThroughTransformers{Takes::vector, RotaryCode::transformers};
// SGLang's Llama, and the models built like it, copy the top-level length into the dict.
constexpr EngineSupport kLikeLlamaInSglang{.takes = Takes::vector,
                                           .original_length = LengthPlace::top_then_inner};
// The config classes of transformers 4 that are newer than the key `type`.
constexpr EngineSupport kNeedsRopeType{.takes = Takes::vector, .needs = {"rope_type"}};
constexpr EngineSupport kNeedsBase{.takes = Takes::vector, .needs_base = true};
constexpr EngineSupport kNeedsHeadDim{.takes = Takes::vector, .needs_head_dim = true};
constexpr EngineSupport kOnlyBase{.takes = Takes::nothing, .needs_base = true};
constexpr Words kPhi3Types{"default longrope su"};

// The longrope modules of mlx and TensorRT-LLM take only pairs that lie half a head apart.
constexpr EngineSupport kYarnForAdjacentPairs = kYarn;
constexpr EngineSupport kDeepSeekInVllm{.takes = Takes::yarn,
                                        .code = RotaryCode::own_yarn,
                                        .types = {"default yarn llama3 longrope su"},
                                        .needs = {"factor"}};
constexpr EngineSupport kDeepSeekInSglang{Takes::yarn, RotaryCode::own_yarn};
// TensorRT-LLM's Qwen models look the type up among the kinds of position embedding.
constexpr EngineSupport kYarnForQwen{.takes = Takes::yarn, .types = {"default yarn mrope"}};
// llama.cpp keeps DeepSeek's softmax factor under keys and rules of its own.
constexpr EngineSupport kDeepSeekInGguf = kNoExport;
// transformers has no model for Kimi-K2, and runs the code that is published with it.
constexpr EngineSupport kKimisOwnCode{.takes = Takes::yarn,
                                      .code = RotaryCode::own_yarn,
                                      .types = {"default yarn"},
                                      .needs = {"type factor"}};
// The longrope modules of vLLM and SGLang refuse adjacent pairs, and ignore `mrope_section`.
constexpr EngineSupport kNoLongrope{.takes = Takes::yarn,
                                    .types = {"default linear dynamic yarn llama3"}};
constexpr EngineSupport kYarnForSections = kYarn;
constexpr EngineSupport kQwen35InSglang{.takes = Takes::yarn,
                                        .dicts = Dicts::rope_parameters_first};
constexpr EngineSupport kQwen35InMlx{.takes = Takes::vector,
                                     .dicts = Dicts::rope_parameters_first,
                                     .base = 1e5,
                                     .only_as_text_config = true};

constexpr Bias kAlways{.otherwise = true};
constexpr Bias kNever{};

std::vector<ConfigKey> sizes(int vocabulary, int hidden, int intermediate, int layers, int heads,
                             ConfigValue kv_heads, int max_positions) {
  return {{"vocab_size", vocabulary},
          {"hidden_size", hidden},
          {"intermediate_size", intermediate},
          {"num_hidden_layers", layers},
          {"num_attention_heads", heads},
          {"num_key_value_heads", kv_heads},
          {"max_position_embeddings", max_positions}};
}

// clang-format off
std::vector<ConfigKey> deepseek_v3_defaults(std::vector<ConfigKey> own = {}) {
  own.insert(own.end(), {
      {"q_lora_rank", 1536}, {"kv_lora_rank", 512}, {"num_experts", 256},
      {"num_experts_per_tok", 8}, {"moe_intermediate_size", 2048}, {"n_shared_experts", 1},
      {"first_k_dense_replace", 3}, {"n_group", 8}, {"topk_group", 4}, {"norm_topk_prob", true},
      {"routed_scaling_factor", 2.5}});
  return own;
}

const std::vector<Family>& families() {
  static const std::vector<Family> kFamilies = {
    {.model_type = "llama",
     .llama_like = true,
     .keys = {"attention_bias mlp_bias"},
     .nested_defaults = sizes(32000, 4096, 11008, 32, 32, nullptr, 2048),
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kThroughTransformers,
                 .sglang = kLikeLlamaInSglang, .llama_cpp = kVector, .mlx = kVector,
                 .tensorrt_llm = kVector}},

    {.model_type = "mistral",
     .llama_like = true,
     .keys = {"sliding_window layer_types"},
     .sliding = Sliding::all,
     .defaults = {{"sliding_window", 4096}},
     .nested_defaults = sizes(32000, 4096, 14336, 32, 32, 8, 131072),
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kVector,
                 .sglang = kLikeLlamaInSglang, .llama_cpp = kVector, .mlx = kVector,
                 .tensorrt_llm = kVector}},

    {.model_type = "qwen2",
     .llama_like = true,
     .keys = {"use_sliding_window sliding_window layer_types dual_chunk_attention_config"},
     .unread_keys = {"attention_bias"},
     .sliding = Sliding::from_max_window_layers,
     .qkv_bias = kAlways,
     .defaults = {{"sliding_window", 4096}, {"max_window_layers", 28}},
     .nested_defaults = sizes(151936, 4096, 22016, 32, 32, 32, 32768),
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kThroughTransformers,
                 .sglang = kVector, .llama_cpp = kYarn,
                 .mlx = {.takes = Takes::vector, .base = 1e6}, .tensorrt_llm = kYarnForQwen}},

    {.model_type = "qwen3",
     .keys = {"attention_bias use_sliding_window sliding_window layer_types "
              "dual_chunk_attention_config"},
     .qk_norm = QkNorm::each_head,
     .sliding = Sliding::from_max_window_layers,
     .defaults = {{"sliding_window", 4096}, {"max_window_layers", 28}, {"head_dim", 128}},
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kVector,
                 .sglang = kVector, .llama_cpp = kYarn,
                 .mlx = {.takes = Takes::vector, .dicts = Dicts::rope_scaling_first,
                         .needs_base = true},
                 .tensorrt_llm = kYarnForQwen}},

    {.model_type = "phi3",
     .keys = {"sliding_window partial_rotary_factor"},
     .layout = TensorLayout::phi3,
     .sliding = Sliding::all,
     .rope = {.original_length = 4096, .yarn_means_longrope = true},
     .defaults = {{"rms_norm_eps", 1e-5}},
     .engines = {.transformers = {.takes = Takes::vector, .types = kPhi3Types},
                 .transformers4 = {.takes = Takes::vector, .types = kPhi3Types, .needs = {"type"},
                                   .bare_longrope = true},
                 .vllm = {.takes = Takes::vector, .code = RotaryCode::transformers,
                          .types = kPhi3Types},
                 .sglang = {.takes = Takes::vector,
                            .original_length = LengthPlace::top_then_inner, .types = kPhi3Types},
                 .llama_cpp = {.takes = Takes::vector, .converts_longrope = true},
                 .mlx = {.takes = Takes::vector, .original_length = LengthPlace::top,
                         .types = kPhi3Types, .needs = {"type"}},
                 .tensorrt_llm = {.takes = Takes::vector, .types = kPhi3Types}}},

    {.model_type = "smollm3",
     .keys = {"attention_bias mlp_bias use_sliding_window sliding_window layer_types "
              "no_rope_layers"},
     .sliding = Sliding::those_without_rope,
     .rope = {.base = 2e6},
     .defaults = {{"tie_word_embeddings", true}, {"no_rope_layer_interval", 4}},
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kThroughTransformers,
                 .sglang = kThroughTransformers, .llama_cpp = kYarn,
                 .mlx = {.takes = Takes::vector, .base = 1e4}}},

    {.model_type = "gpt_neox",
     .keys = {"attention_bias partial_rotary_factor use_parallel_residual rotary_pct "
              "rotary_emb_base"},
     .layout = TensorLayout::gpt_neox,
     .names = {.output = "attention.dense", .plain_up = "mlp.dense_h_to_4h",
               .plain_down = "mlp.dense_4h_to_h", .final_norm = "gpt_neox.final_layer_norm"},
     .mlp_bias = kAlways,
     .layer_norm = true,
     .norm_bias = true,
     .epsilon_key = "layer_norm_eps",
     .rope = {.partial_rotary_factor = 0.25, .neox_keys = true},
     .defaults = {{"hidden_act", "gelu"}, {"attention_bias", true},
                  {"use_parallel_residual", true}},
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kThroughTransformers,
                 .sglang = kThroughTransformers, .llama_cpp = kYarn, .mlx = kOnlyBase}},

    {.model_type = "olmo2",
     .keys = {"attention_bias"},
     .norms = NormPlaces::after,
     .qk_norm = QkNorm::all_heads,
     .defaults = {{"rms_norm_eps", 1e-5}},
     .engines = {.transformers = kVector,
                 .transformers4 = {.takes = Takes::no_export, .types = {"default linear dynamic"},
                                   .needs = {"type"}, .most_keys = 2},
                 .vllm = kThroughTransformers, .sglang = kVector, .llama_cpp = kYarn,
                 .mlx = kVector}},

    {.model_type = "olmo3",
     .keys = {"attention_bias sliding_window layer_types"},
     .norms = NormPlaces::after,
     .qk_norm = QkNorm::all_heads,
     .sliding = Sliding::all_but_each_nth,
     // A top-level `rope_theta` reaches only the full layers.
     .rope = {.base = 5e5, .local_base = 5e5},
     .defaults = {{"rms_norm_eps", 1e-5}, {"sliding_window", 4096}, {"sliding_window_pattern", 4}},
     .engines = {.transformers = {.takes = Takes::vector, .original_length = LengthPlace::inner,
                                  .ignores_type_key = true},
                 .transformers4 = {.takes = Takes::vector, .needs = {"rope_type"}, .base = 1e4,
                                   .one_base = true},
                 .vllm = {.takes = Takes::vector, .code = RotaryCode::transformers,
                          .original_length = LengthPlace::inner, .needs = {"rope_type"}},
                 .sglang = {.takes = Takes::vector, .dicts = Dicts::rope_scaling_only,
                            .base = 1e4, .one_base = true},
                 .llama_cpp = {.takes = Takes::yarn, .one_base = true},
                 .mlx = {.takes = Takes::vector, .needs_base = true, .one_base = true}}},

    {.model_type = "gemma2",
     .keys = {"attention_bias sliding_window layer_types query_pre_attn_scalar "
              "attn_logit_softcapping final_logit_softcapping"},
     .norms = NormPlaces::both,
     .sliding = Sliding::all_but_each_nth,
     .gain_offset = 1,
     .scaled_embedding = true,
     .activation_key = "hidden_activation",
     .defaults = {{"sliding_window", 4096}, {"sliding_window_pattern", 2}, {"head_dim", 256},
                  {"tie_word_embeddings", true}, {"hidden_activation", "gelu_pytorch_tanh"},
                  {"query_pre_attn_scalar", 256}, {"attn_logit_softcapping", 50},
                  {"final_logit_softcapping", 30}},
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kVector,
                 .sglang = kNothing, .llama_cpp = kYarn, .mlx = kNothing}},

    {.model_type = "gemma3_text",
     .keys = {"attention_bias sliding_window layer_types query_pre_attn_scalar "
              "final_logit_softcapping rope_local_base_freq"},
     .norms = NormPlaces::both,
     .qk_norm = QkNorm::each_head,
     .sliding = Sliding::all_but_each_nth,
     .gain_offset = 1,
     .scaled_embedding = true,
     .activation_key = "hidden_activation",
     .rope = {.base = 1e6, .local_base = 1e4, .local_base_key = "rope_local_base_freq"},
     .defaults = {{"sliding_window", 4096}, {"sliding_window_pattern", 6}, {"head_dim", 256},
                  {"tie_word_embeddings", true}, {"hidden_activation", "gelu_pytorch_tanh"},
                  {"query_pre_attn_scalar", 256}, {"num_attention_heads", 8},
                  {"num_key_value_heads", 4}, {"vocab_size", 262208},
                  {"max_position_embeddings", 131072}},
     .nested_defaults = sizes(262208, 2304, 9216, 26, 8, 4, 131072),
     .engines = {.transformers = {.takes = Takes::vector, .original_length = LengthPlace::inner,
                                  .longrope_warning = "Gemma 3 can raise on its second long pass",
                                  .ignores_type_key = true},
                 .transformers4 = kNeedsRopeType,
                 .vllm = {.takes = Takes::vector, .original_length = LengthPlace::inner,
                          .needs = {"rope_type"}, .keeps_length = true},
                 .sglang = {.takes = Takes::yarn, .code = RotaryCode::transformers_once,
                            .ignores_type_key = true, .keeps_length = true},
                 // It gives the attention factor to the sliding layers too.
                 .llama_cpp = {Takes::plain_yarn},
                 .mlx = kVector, .tensorrt_llm = {.takes = Takes::vector, .keeps_length = true}}},

    {.model_type = "mixtral",
     .keys = {"sliding_window num_experts num_local_experts"},
     .experts = ExpertStyle::mixtral,
     .sliding = Sliding::all,
     .rope = {.base = 1e6},
     .defaults = {{"rms_norm_eps", 1e-5}, {"num_experts", 8}, {"num_experts_per_tok", 2}},
     .engines = {.transformers = kNeedsHeadDim, .transformers4 = kNeedsHeadDim,
                 .vllm = kVector, .sglang = kNothing,
                 .llama_cpp = kVector, .mlx = kNothing, .tensorrt_llm = kVector}},

    {.model_type = "qwen3_moe",
     .keys = {"attention_bias use_sliding_window sliding_window num_experts num_local_experts "
              "dual_chunk_attention_config"},
     .experts = ExpertStyle::qwen,
     .qk_norm = QkNorm::each_head,
     .sliding = Sliding::all,
     .defaults = {{"sliding_window", 4096}, {"num_experts", 128}, {"num_experts_per_tok", 8},
                  {"moe_intermediate_size", 768}},
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kVector,
                 .sglang = kVector, .llama_cpp = kYarn, .mlx = kOnlyBase,
                 .tensorrt_llm = kYarnForQwen}},

    {.model_type = "deepseek_v2",
     .keys = {"attention_bias mlp_bias kv_lora_rank num_experts n_routed_experts"},
     .attention = &kLatentAttention,
     .experts = ExpertStyle::deepseek_v2,
     .adjacent_pairs = true,
     .defaults = {{"q_lora_rank", 1536}, {"kv_lora_rank", 512}, {"num_experts", 64},
                  {"moe_intermediate_size", 1407}, {"n_shared_experts", 2}},
     .engines = {.transformers = kVector,
                 .transformers4 = {.takes = Takes::vector, .no_softmax_factor = true},
                 .vllm = kDeepSeekInVllm, .sglang = kDeepSeekInSglang,
                 .llama_cpp = kDeepSeekInGguf,
                 .mlx = {.takes = Takes::yarn, .code = RotaryCode::own_yarn,
                         .types = {"linear dynamic yarn llama3 longrope"}, .needs = {"factor"}}}},

    {.model_type = "deepseek_v3",
     .keys = {"attention_bias kv_lora_rank num_experts num_local_experts n_routed_experts "
              "rope_interleave"},
     .attention = &kLatentAttention,
     .experts = ExpertStyle::deepseek_v3,
     .adjacent_pairs = true,
     .defaults = deepseek_v3_defaults(),
     .engines = {.transformers = kVector,
                 .transformers4 = {.takes = Takes::vector, .needs = {"factor"}},
                 .vllm = kDeepSeekInVllm, .sglang = kDeepSeekInSglang,
                 .llama_cpp = kDeepSeekInGguf, .mlx = kYarnForAdjacentPairs,
                 .tensorrt_llm = kYarnForAdjacentPairs}},

    {.model_type = "deepseek_v32",
     .keys = {"attention_bias kv_lora_rank num_experts num_local_experts n_routed_experts "
              "index_topk mlp_layer_types"},
     .attention = &kLatentAttention,
     .experts = ExpertStyle::deepseek_v3,
     .adjacent_pairs = true,
     .defaults = deepseek_v3_defaults(
         {{"index_topk", 2048}, {"index_head_dim", 128}, {"index_n_heads", 64}}),
     .engines = {.transformers = kVector, .transformers4 = kNoModel, .vllm = kDeepSeekInVllm,
                 .sglang = kDeepSeekInSglang, .llama_cpp = kDeepSeekInGguf,
                 .mlx = kYarnForAdjacentPairs, .tensorrt_llm = kYarnForAdjacentPairs}},

    {.model_type = "llama4_text",
     .keys = {"attention_bias attention_chunk_size layer_types no_rope_layers use_qk_norm "
              "attn_temperature_tuning num_experts num_local_experts"},
     .experts = ExpertStyle::llama4,
     .qk_norm = QkNorm::after_rotation,
     .sliding = Sliding::those_with_rope,
     .adjacent_pairs = true,
     .rope = {.base = 5e5},
     .defaults = {{"rms_norm_eps", 1e-5}, {"head_dim", 128}, {"num_experts", 16},
                  {"num_experts_per_tok", 1}, {"intermediate_size_mlp", 16384},
                  {"use_qk_norm", true}, {"attention_chunk_size", 8192},
                  {"no_rope_layer_interval", 4}, {"attn_temperature_tuning", true}},
     .nested_defaults = sizes(202048, 5120, 8192, 48, 40, 8, 131072),
     .engines = {.transformers = kVector,
                 .transformers4 = {.takes = Takes::no_export, .types = {"default llama3"}},
                 // They reorder the weights, so that pairs lie half a head apart.
                 .vllm = kVector,
                 .sglang = kVector, .llama_cpp = kNoExport,
                 .mlx = {.takes = Takes::no_export, .needs_base = true,
                         .only_as_text_config = true},
                 .tensorrt_llm = kYarnForAdjacentPairs}},

    {.model_type = "qwen3_next",
     .keys = {"attention_bias partial_rotary_factor num_experts shared_expert_intermediate_size"},
     .linear_attention = &kDeltaNet,
     .experts = ExpertStyle::qwen,
     .qk_norm = QkNorm::each_head,
     .gain_offset = 1,
     .gated_attention = true,
     .rope = {.partial_rotary_factor = 0.25},
     .defaults = {{"full_attention_interval", 4}, {"head_dim", 256}, {"num_experts", 512},
                  {"num_experts_per_tok", 10}, {"moe_intermediate_size", 512},
                  {"shared_expert_intermediate_size", 512}, {"norm_topk_prob", true}},
     .engines = {.transformers = kVector, .transformers4 = kNeedsRopeType, .vllm = kVector,
                 .sglang = {.takes = Takes::vector, .dicts = Dicts::rope_scaling_only},
                 .llama_cpp = kYarn, .mlx = kNeedsBase, .tensorrt_llm = kYarnForQwen}},

    {.model_type = "minimax",
     .keys = {"sliding_window num_experts num_local_experts"},
     .linear_attention = &kLightning,
     .experts = ExpertStyle::mixtral,
     .norms = NormPlaces::in_stream,
     .sliding = Sliding::all,
     .rope = {.base = 1e6},
     .defaults = {{"rms_norm_eps", 1e-5}, {"num_experts", 8}, {"num_experts_per_tok", 2}},
     .engines = {.transformers = kNeedsHeadDim, .transformers4 = kNeedsHeadDim,
                 .llama_cpp = kNoExport,
                 .mlx = kNothing}},

    {.model_type = "kimi_k2",
     .keys = {"attention_bias kv_lora_rank num_experts n_routed_experts rope_interleave"},
     .attention = &kLatentAttention,
     .experts = ExpertStyle::deepseek_v3,
     .adjacent_pairs = true,
     .defaults = deepseek_v3_defaults(),
     .engines = {.transformers = kKimisOwnCode, .transformers4 = kKimisOwnCode,
                 .vllm = kDeepSeekInVllm, .sglang = kDeepSeekInSglang,
                 .llama_cpp = kDeepSeekInGguf, .mlx = kYarnForAdjacentPairs}},

    {.model_type = "qwen2_moe",
     .keys = {"use_sliding_window sliding_window layer_types num_experts "
              "shared_expert_intermediate_size"},
     .experts = ExpertStyle::qwen,
     .sliding = Sliding::alternate_below_max_window_layers,
     .qkv_bias = {"qkv_bias", true},
     .defaults = {{"sliding_window", 4096}, {"max_window_layers", 28}, {"num_experts", 60},
                  {"num_experts_per_tok", 4}, {"moe_intermediate_size", 1408},
                  {"shared_expert_intermediate_size", 5632}},
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kThroughTransformers,
                 .sglang = kVector, .llama_cpp = kYarn,
                 .mlx = {.takes = Takes::nothing, .base = 1e6}}},

    {.model_type = "qwen3_vl_text",
     .keys = {"attention_bias"},
     .qk_norm = QkNorm::each_head,
     .rope = {.base = 5e5, .has_sections = true},
     .defaults = {{"head_dim", 128}},
     .nested_defaults = sizes(151936, 4096, 22016, 32, 32, 32, 128000),
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kYarnForSections,
                 .sglang = kYarnForSections, .llama_cpp = kYarn,
                 .mlx = {.takes = Takes::vector, .dicts = Dicts::rope_scaling_first,
                         .needs_base = true, .only_as_text_config = true}}},

    {.model_type = "qwen3_vl_moe_text",
     .keys = {"attention_bias num_experts num_local_experts"},
     .experts = ExpertStyle::qwen,
     .joined_experts = true,
     .qk_norm = QkNorm::each_head,
     .renormalised = true,
     .rope = {.base = 5e5, .has_sections = true},
     .defaults = {{"num_experts", 60}, {"num_experts_per_tok", 4}, {"moe_intermediate_size", 1408}},
     .nested_defaults = sizes(151936, 2048, 5632, 24, 16, 16, 128000),
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kYarnForSections,
                 .sglang = kYarnForSections, .llama_cpp = kYarn,
                 .mlx = {.takes = Takes::nothing, .needs_base = true, .only_as_text_config = true}}},

    {.model_type = "qwen3_5_text",
     .keys = {"attention_bias partial_rotary_factor"},
     .linear_attention = &kSplitDeltaNet,
     .qk_norm = QkNorm::each_head,
     .gain_offset = 1,
     .gated_attention = true,
     .rope = {.partial_rotary_factor = 0.25, .has_sections = true},
     .defaults = {{"full_attention_interval", 4}, {"head_dim", 256}},
     .nested_defaults = sizes(248320, 4096, 12288, 32, 16, 4, 32768),
     .engines = {.transformers = kVector, .transformers4 = kNoModel, .vllm = kYarnForSections,
                 .sglang = kQwen35InSglang, .llama_cpp = kYarn, .mlx = kQwen35InMlx}},

    {.model_type = "qwen3_5_moe_text",
     .keys = {"attention_bias partial_rotary_factor num_experts shared_expert_intermediate_size"},
     .linear_attention = &kSplitDeltaNet,
     .experts = ExpertStyle::qwen,
     .qk_norm = QkNorm::each_head,
     .gain_offset = 1,
     .gated_attention = true,
     .renormalised = true,
     .rope = {.partial_rotary_factor = 0.25, .has_sections = true},
     // No layer has a dense MLP, so the config has no width for one.
     .defaults = {{"full_attention_interval", 4}, {"head_dim", 256}, {"intermediate_size", 1},
                  {"num_experts", 256}, {"num_experts_per_tok", 8}, {"moe_intermediate_size", 512},
                  {"shared_expert_intermediate_size", 512}},
     .nested_defaults = sizes(248320, 2048, 1, 40, 16, 2, 32768),
     .engines = {.transformers = kVector, .transformers4 = kNoModel, .vllm = kYarnForSections,
                 .sglang = kQwen35InSglang, .llama_cpp = kYarn, .mlx = kQwen35InMlx}},

    {.model_type = "gemma4_text",
     .keys = {"attention_bias sliding_window layer_types final_logit_softcapping num_experts "
              "use_bidirectional_attention per_layer_config"},
     .experts = ExpertStyle::gemma4,
     .norms = NormPlaces::both,
     .qk_norm = QkNorm::each_head,
     .sliding = Sliding::all_but_each_nth,
     .scaled_embedding = true,
     .normed_values = true,
     .unscaled_scores = true,
     .has_layer_gains = true,
     .activation_key = "hidden_activation",
     .rope = {.base = 1e6, .local_base = 1e4, .only_by_layer_type = true,
              .parameters = R"({"full_attention": {"rope_type": "proportional",
                                "partial_rotary_factor": 0.25, "rope_theta": 1e6}})"},
     .defaults = {{"sliding_window", 512}, {"sliding_window_pattern", 6}, {"head_dim", 256},
                  {"tie_word_embeddings", true}, {"hidden_activation", "gelu_pytorch_tanh"},
                  {"hidden_size_per_layer_input", 256}, {"vocab_size_per_layer_input", 262144}},
     .nested_defaults = sizes(262144, 2304, 9216, 30, 8, 4, 131072),
     .engines = {.transformers = {.takes = Takes::vector, .original_length = LengthPlace::inner},
                 .transformers4 = kNoModel,
                 .vllm = {.takes = Takes::vector, .original_length = LengthPlace::inner},
                 // It passes on the type's name, and none of its numbers.
                 .sglang = {.takes = Takes::nothing, .keeps_length = true},
                 // Its attention factor would reach the sliding layers.
                 .llama_cpp = kNoExport,
                 .mlx = {.takes = Takes::vector, .dicts = Dicts::rope_parameters_first}}},

    {.model_type = "gpt_oss",
     .keys = {"attention_bias sliding_window layer_types num_experts num_local_experts"},
     .experts = ExpertStyle::gpt_oss,
     .sliding = Sliding::all_but_each_nth,
     .has_sinks = true,
     .rope = {.base = 1.5e5,
              .parameters = R"({"rope_type": "yarn", "factor": 32.0, "truncate": false,
                                "beta_fast": 32.0, "beta_slow": 1.0,
                                "original_max_position_embeddings": 4096})"},
     .defaults = {{"sliding_window", 128}, {"sliding_window_pattern", 2}, {"head_dim", 64},
                  {"rms_norm_eps", 1e-5}, {"attention_bias", true}, {"num_experts", 128},
                  {"num_experts_per_tok", 4}},
     .engines = {.transformers = kVector, .transformers4 = kVector,
                 .vllm = {.takes = Takes::plain_yarn, .code = RotaryCode::own_yarn,
                          .types = {"linear dynamic yarn llama3 longrope su"},
                          .needs = {"factor beta_fast beta_slow"}},
                 .sglang = kVector, .llama_cpp = kYarn,
                 // It gives its rotary modules no length.
                 .mlx = {.takes = Takes::yarn, .types = {"default linear yarn llama3"}}}},

    {.model_type = "ministral3",
     .keys = {"sliding_window"},
     .sliding = Sliding::all,
     .rope = {.parameters = R"({"rope_type": "yarn", "rope_theta": 1e6, "factor": 16.0,
                                "original_max_position_embeddings": 16384, "mscale": 1.0,
                                "mscale_all_dim": 1.0, "llama_4_scaling_beta": 0.1})",
              .has_temperature = true},
     .defaults = {{"rms_norm_eps", 1e-5}, {"head_dim", 128}},
     .nested_defaults = sizes(131072, 4096, 14336, 34, 32, 8, 262144),
     .engines = {.transformers = kVector, .transformers4 = kNoModel, .vllm = kVector,
                 // Its longrope table would end at the original length.
                 .sglang = {.takes = Takes::yarn, .original_length = LengthPlace::top_then_inner},
                 .llama_cpp = kVector,
                 // The original length must stay, so it cannot set longrope's attention factor.
                 .mlx = {.takes = Takes::yarn, .dicts = Dicts::rope_parameters_first}}},

    {.model_type = "granite",
     .keys = {"attention_bias mlp_bias attention_multiplier embedding_multiplier "
              "residual_multiplier logits_scaling"},
     .defaults = {{"attention_multiplier", 1}},
     .engines = {.transformers = kVector, .transformers4 = kNeedsRopeType, .vllm = kVector,
                 .sglang = kLikeLlamaInSglang, .llama_cpp = kVector, .mlx = kNeedsBase}},

    {.model_type = "glm4",
     .keys = {"attention_bias partial_rotary_factor"},
     .layout = TensorLayout::glm,
     .names = {.after_mixer_norm = "post_self_attn_layernorm",
               .feed_forward_norm = "post_attention_layernorm",
               .after_feed_forward_norm = "post_mlp_layernorm"},
     .norms = NormPlaces::both,
     .output_bias = kNever,
     .adjacent_pairs = true,
     .rope = {.partial_rotary_factor = 0.5},
     .defaults = {{"rms_norm_eps", 1.5625e-7}, {"head_dim", 128}, {"attention_bias", true}},
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kNoLongrope,
                 .sglang = kNoLongrope, .llama_cpp = kYarn, .mlx = kOnlyBase}},

    {.model_type = "glm4_moe",
     .keys = {"attention_bias partial_rotary_factor use_qk_norm num_experts num_local_experts "
              "n_routed_experts"},
     .experts = ExpertStyle::deepseek_v3,
     .qk_norm = QkNorm::each_head,
     .output_bias = kNever,
     .rope = {.partial_rotary_factor = 0.5},
     .defaults = {{"rms_norm_eps", 1e-5}, {"num_experts", 128}, {"num_experts_per_tok", 8},
                  {"moe_intermediate_size", 1408}, {"n_shared_experts", 1},
                  {"first_k_dense_replace", 1}, {"n_group", 1}, {"topk_group", 1},
                  {"norm_topk_prob", true}},
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kVector,
                 .sglang = kVector, .llama_cpp = kYarn, .mlx = kOnlyBase}},

    {.model_type = "minimax_m2",
     .keys = {"partial_rotary_factor num_experts num_local_experts"},
     .experts = ExpertStyle::minimax_m2,
     .qk_norm = QkNorm::all_heads,
     .rope = {.base = 5e6, .rotary_dim = true},
     .defaults = {{"head_dim", 128}, {"num_experts", 256}, {"num_experts_per_tok", 8}},
     .engines = {.transformers = kVector, .vllm = kVector, .sglang = kVector,
                 .llama_cpp = kYarn, .mlx = kOnlyBase}},

    {.model_type = "gemma",
     .keys = {"attention_bias"},
     .gain_offset = 1,
     .scaled_embedding = true,
     .gelu_means_tanh = true,
     .defaults = {{"head_dim", 256}, {"tie_word_embeddings", true},
                  {"hidden_act", "gelu_pytorch_tanh"}},
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kThroughTransformers,
                 .sglang = kNothing, .llama_cpp = kNothing, .mlx = kNothing}},

    {.model_type = "phi",
     .keys = {"partial_rotary_factor"},
     .names = {.output = "self_attn.dense", .plain_up = "mlp.fc1", .plain_down = "mlp.fc2",
               .final_norm = "model.final_layernorm"},
     .qkv_bias = kAlways,
     .output_bias = kAlways,
     .mlp_bias = kAlways,
     .head_bias = true,
     .layer_norm = true,
     .norm_bias = true,
     .always_parallel = true,
     .one_parallel_norm = true,
     .epsilon_key = "layer_norm_eps",
     .rope = {.partial_rotary_factor = 0.5},
     .defaults = {{"hidden_act", "gelu_new"}},
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kThroughTransformers,
                 .sglang = kNothing, .llama_cpp = kNothing, .mlx = kNothing}},

    {.model_type = "stablelm",
     .keys = {"partial_rotary_factor use_parallel_residual"},
     .unread_keys = {"rotary_pct"},
     .qkv_bias = {"use_qkv_bias"},
     .layer_norm = true,
     .norm_bias = true,
     .one_parallel_norm = true,
     .epsilon_key = "layer_norm_eps",
     .rope = {.partial_rotary_factor = 0.25},
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kThroughTransformers,
                 .sglang = kNothing, .mlx = kOnlyBase}},

    {.model_type = "starcoder2",
     .keys = {"sliding_window"},
     .names = {.plain_up = "mlp.c_fc", .plain_down = "mlp.c_proj"},
     .sliding = Sliding::all,
     .qkv_bias = {"use_bias", true},
     .output_bias = {"use_bias", true},
     .mlp_bias = {"use_bias", true},
     .layer_norm = true,
     .norm_bias = true,
     .epsilon_key = "norm_epsilon",
     .defaults = {{"hidden_act", "gelu_pytorch_tanh"}, {"tie_word_embeddings", true}},
     .engines = {.transformers = kVector, .transformers4 = kVector, .vllm = kThroughTransformers,
                 .sglang = kNothing, .llama_cpp = kYarn,
                 .mlx = {.takes = Takes::nothing, .base = 1e5}}},

    {.model_type = "cohere",
     .keys = {"attention_bias logit_scale"},
     .layer_norm = true,
     .always_parallel = true,
     .one_parallel_norm = true,
     .adjacent_pairs = true,
     .epsilon_key = "layer_norm_eps",
     .rope = {.base = 5e5},
     .defaults = {{"logit_scale", 0.0625}, {"tie_word_embeddings", true}},
     .engines = {.transformers = kVector,
                 .transformers4 = {.takes = Takes::vector, .needs = {"rope_type"}, .base = 1e4},
                 .vllm = kNoLongrope, .sglang = kNoLongrope, .llama_cpp = kNothing,
                 .mlx = {.takes = Takes::nothing, .base = 8e6}}},

    {.model_type = "minicpm",
     .runs = false,
     .engines = {.vllm = kVector, .sglang = kVector,
                 .llama_cpp = {.takes = Takes::vector, .converts_longrope = true},
                 .mlx = {.takes = Takes::vector, .base = 1e6}}},
  };
  return kFamilies;
}
// clang-format on

constexpr Wrapper kWrappers[] = {{.model_type = "gemma3", .tied_embeddings = true},
                                 {.model_type = "gemma4", .tied_embeddings = true},
                                 {.model_type = "kimi_k25"},
                                 {.model_type = "llama4"},
                                 {.model_type = "llava"},
                                 {.model_type = "mistral3", .tied_embeddings = true},
                                 {.model_type = "qwen3_5"},
                                 {.model_type = "qwen3_5_moe"},
                                 {.model_type = "qwen3_vl"},
                                 {.model_type = "qwen3_vl_moe"}};

}  // namespace

const Family& find_family(std::string_view model_type) {
  static const Family kUnlisted{.runs = false};
  for (const Family& family : families()) {
    if (family.model_type == model_type) return family;
  }
  return kUnlisted;
}

std::string family_names() {
  std::string names;
  for (const Family& family : families()) {
    if (family.runs) names.append(names.empty() ? "" : ", ").append(family.model_type);
  }
  return names;
}

std::optional<TrainedLength> find_overstated(std::string_view model_type, int64_t stated) {
  if (!Words{"qwen3 qwen3_moe"}.has(model_type) || stated != 40960) return std::nullopt;
  return TrainedLength{32768, "Qwen3's pre-training; its config's 40960 adds room for a prompt"};
}

const Wrapper* find_wrapper(std::string_view model_type) {
  for (const Wrapper& wrapper : kWrappers) {
    if (wrapper.model_type == model_type) return &wrapper;
  }
  return nullptr;
}

std::string wrapper_names() {
  std::string names;
  for (const Wrapper& wrapper : kWrappers)
    names.append(names.empty() ? "" : ", ").append(wrapper.model_type);
  return names;
}

}  // namespace ropesearch
