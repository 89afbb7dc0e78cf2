// The keys and tensors of softmax attention.
#include <cmath>

#include "eval/model/local_attention.h"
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
  shape.scale = static_cast<float>(
      family.unscaled_scores ? 1 : config.positive("attention_multiplier", 1 / std::sqrt(divisor)));
  shape.cap = read_cap(config, "attn_logit_softcapping");
  if (family.keys.has("use_qk_norm") && !config.flag("use_qk_norm", false)) {
    family.qk_norm = QkNorm::none;
  }
  if (config.flag("attn_temperature_tuning", false)) {
    model.temperature = {static_cast<float>(config.number("attn_scale", 0.1)),
                         config.count("floor_scale", 8192), 1};
  }
}

void gather_projections(LayerTensors& layer, const AttentionShape& shape) {
  const ModelConfig& model = layer.config;
  const Family& family = model.family;
  const int64_t queries = shape.query_width();
  const int64_t keys = shape.kv_width();
  const bool neox = family.layout == TensorLayout::gpt_neox;
  if (neox || family.layout == TensorLayout::phi3) {
    layer.projection(kQuery, neox ? "attention.query_key_value" : "self_attn.qkv_proj",
                     queries + 2 * keys, model.hidden, model.qkv_bias);
    if (neox) layer.regroup(kQuery, shape.heads, 3);
    return layer.split(kQuery, {queries, keys, keys});
  }
  layer.projection(kQuery, "self_attn.q_proj", (family.gated_attention ? 2 : 1) * queries,
                   model.hidden, model.qkv_bias);
  if (layer.kind.sharing == KeySharing::borrows) return;
  layer.projection(kKey, "self_attn.k_proj", keys, model.hidden, model.qkv_bias);
  if (layer.kind.keys_as_values) {
    for (const int part : {0, 1}) layer[kValue + part] = layer[kKey + part];
  } else {
    layer.projection(kValue, "self_attn.v_proj", keys, model.hidden, model.qkv_bias);
  }
}

void gather(LayerTensors& layer) {
  const ModelConfig& model = layer.config;
  const Family& family = model.family;
  const AttentionShape& shape = model.heads_of(layer.kind.mixer);
  gather_projections(layer, shape);
  layer.projection(kOutput, family.names.output, model.hidden, shape.query_width(),
                   model.output_bias);
  if (family.has_sinks) layer[kSinks] = layer.tensor("self_attn.sinks", {shape.heads});

  const int64_t dim = shape.head_dim;
  if (family.normed_values) layer[kValueNorm] = layer.zeros(dim);
  if (family.qk_norm == QkNorm::after_rotation) {
    layer[kQueryNorm] = layer[kKeyNorm] = layer.zeros(dim);
  } else if (family.qk_norm != QkNorm::none) {
    const bool each = family.qk_norm == QkNorm::each_head;
    layer[kQueryNorm] = layer.tensor("self_attn.q_norm.weight", {each ? dim : shape.query_width()});
    if (layer.kind.sharing != KeySharing::borrows)
      layer[kKeyNorm] = layer.tensor("self_attn.k_norm.weight", {each ? dim : shape.kv_width()});
  }
}

}  // namespace

const SublayerKind kSoftmaxAttention{read, gather};
const SublayerKind kLocalAttention{read_local_attention, gather};

}  // namespace ropesearch
