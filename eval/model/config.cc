#include "eval/model/config.h"

#include <cmath>
#include <nlohmann/json.hpp>

#include "kernels/error.h"

namespace ropesearch {
namespace {

void check_supported(const Fields& config) {
  if (const std::string type = config.text("model_type"); !is_supported_family(type)) {
    throw InputError(
        "{}: unknown architecture: model_type is \"{}\"; only llama and qwen2 are supported",
        config.source(), type);
  }
  if (config.text("model_type") == "qwen2" &&
      (config.flag("use_sliding_window", false) || config.has("dual_chunk_attention_config"))) {
    throw InputError("{}: use_sliding_window and Dual Chunk Attention are not supported",
                     config.source());
  }
  if (config.has("quantization_config")) {
    throw InputError("{}: the weights are quantised; use the bf16, f16 or f32 checkpoint",
                     config.source());
  }
  if (const std::string act = config.text("hidden_act", "silu"); act != "silu" && act != "swish") {
    throw InputError("{}: hidden_act is \"{}\"; only \"silu\" is supported", config.source(), act);
  }
}

AttentionShape read_attention(const Fields& config) {
  AttentionShape shape{.heads = config.count("num_attention_heads")};
  shape.kv_heads = config.count("num_key_value_heads", shape.heads);
  shape.head_dim = config.count("head_dim", config.count("hidden_size") / shape.heads);
  if (shape.heads % shape.kv_heads != 0) {
    throw InputError("{}: num_attention_heads ({}) is not a multiple of num_key_value_heads ({})",
                     config.source(), shape.heads, shape.kv_heads);
  }
  if (shape.head_dim % 2 != 0 || shape.head_dim < 2 || shape.head_dim > 4096) {
    throw InputError("{}: head_dim is {}; expected an even number from 2 to 4096", config.source(),
                     shape.head_dim);
  }
  shape.scale = static_cast<float>(1 / std::sqrt(static_cast<double>(shape.head_dim)));
  return shape;
}

}  // namespace

bool is_supported_family(std::string_view model_type) {
  return model_type == "llama" || model_type == "qwen2";
}

ModelConfig parse_config(const Json& json, const std::string& source) {
  const Fields config(json, source);
  check_supported(config);
  const AttentionShape attention = read_attention(config);
  const bool qwen = config.text("model_type") == "qwen2";
  return {.family = config.text("model_type"),
          .vocabulary = config.count("vocab_size"),
          .hidden = config.count("hidden_size"),
          .intermediate = config.count("intermediate_size"),
          .layers = config.count("num_hidden_layers"),
          .attention = attention,
          .norm_epsilon = static_cast<float>(config.positive("rms_norm_eps", 1e-6)),
          .tied_embeddings = config.flag("tie_word_embeddings", false),
          .qkv_bias = qwen || config.flag("attention_bias", false),
          .output_bias = !qwen && config.flag("attention_bias", false),
          .mlp_bias = !qwen && config.flag("mlp_bias", false),
          .rope = read_rope_config(config, attention.head_dim)};
}

ModelConfig read_config(const fs::path& folder) {
  const fs::path path = folder / "config.json";
  return parse_config(read_json(path), path.string());
}

}  // namespace ropesearch
