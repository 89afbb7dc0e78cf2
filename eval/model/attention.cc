// The keys and tensors of softmax attention.
#include <cmath>

#include "eval/model/tensors.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

void read(const Fields& config, ModelConfig& model) {
  AttentionShape& shape = model.attention;
  shape.heads = config.count("num_attention_heads");
  shape.kv_heads = config.count("num_key_value_heads", shape.heads);
  shape.head_dim = config.count("head_dim", model.hidden / shape.heads);
  if (shape.heads % shape.kv_heads != 0) {
    throw InputError("{}: num_attention_heads ({}) is not a multiple of num_key_value_heads ({})",
                     config.source(), shape.heads, shape.kv_heads);
  }
  if (shape.head_dim % 2 != 0 || shape.head_dim < 2 || shape.head_dim > kMaxHeadDim) {
    throw InputError("{}: head_dim is {}; expected an even number from 2 to {}", config.source(),
                     shape.head_dim, kMaxHeadDim);
  }
  Family& family = model.family;
  model.chunked = family.keys.has("attention_chunk_size");
  if (config.flag("use_sliding_window", false) || !family.keys.has("use_sliding_window")) {
    shape.window = config.count(model.chunked ? "attention_chunk_size" : "sliding_window", 0, 0);
  }
  const double divisor =
      config.positive("query_pre_attn_scalar", static_cast<double>(shape.head_dim));
  shape.scale = static_cast<float>(1 / std::sqrt(divisor));
  shape.cap = read_cap(config, "attn_logit_softcapping");
  if (family.keys.has("use_qk_norm") && !config.flag("use_qk_norm", false)) {
    family.qk_norm = QkNorm::none;
  }
  if (config.flag("attn_temperature_tuning", false)) {
    model.temperature = {static_cast<float>(config.number("attn_scale", 0.1)),
                         config.count("floor_scale", 8192)};
  }
}

void gather(LayerTensors& layer) {
  const ModelConfig& model = layer.config;
  const Family& family = model.family;
  const int64_t queries = model.query_width();
  const int64_t keys = model.kv_width();
  const bool neox = family.layout == TensorLayout::gpt_neox;
  if (family.layout == TensorLayout::llama) {
    layer.projection(kQuery, "self_attn.q_proj", (family.gated_attention ? 2 : 1) * queries,
                     model.hidden, model.qkv_bias);
    layer.projection(kKey, "self_attn.k_proj", keys, model.hidden, model.qkv_bias);
    layer.projection(kValue, "self_attn.v_proj", keys, model.hidden, model.qkv_bias);
  } else {
    layer.projection(kQuery, neox ? "attention.query_key_value" : "self_attn.qkv_proj",
                     queries + 2 * keys, model.hidden, model.qkv_bias);
    if (neox) layer.regroup(kQuery, model.attention.heads, 3);
    layer.split(kQuery, {queries, keys, keys});
  }
  layer.projection(kOutput, neox ? "attention.dense" : "self_attn.o_proj", model.hidden, queries,
                   model.output_bias);

  const int64_t dim = model.attention.head_dim;
  if (family.qk_norm == QkNorm::after_rotation) {
    layer[kQueryNorm] = layer[kKeyNorm] = layer.zeros(dim);
  } else if (family.qk_norm != QkNorm::none) {
    const bool each = family.qk_norm == QkNorm::each_head;
    layer[kQueryNorm] = layer.tensor("self_attn.q_norm.weight", {each ? dim : queries});
    layer[kKeyNorm] = layer.tensor("self_attn.k_norm.weight", {each ? dim : keys});
  }
}

}  // namespace

const SublayerKind kSoftmaxAttention{read, gather};

}  // namespace ropesearch
