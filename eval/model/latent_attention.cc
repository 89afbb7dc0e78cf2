// The keys and tensors of latent attention, and of sparse attention's indexer.
#include <cmath>

#include "eval/model/tensors.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

using namespace latent;

void read_indexer(const Fields& config, ModelConfig& model) {
  model.indexer = {config.count("index_n_heads"),
                   config.count("index_head_dim", {}, model.rotary_width),
                   config.count("index_topk")};
  if (model.latent.query_rank == 0 || model.indexer.dim > kMaxHeadDim) {
    throw InputError("{}: the indexer needs a q_lora_rank, and an index_head_dim of at most {}",
                     config.source(), kMaxHeadDim);
  }
}

void gather_indexer(LayerTensors& layer) {
  const ModelConfig& model = layer.config;
  const auto [heads, dim, kept] = model.indexer;
  const std::string prefix = "self_attn.indexer.";
  layer[kIndexQuery] = layer.tensor(prefix + "wq_b.weight", {heads * dim, model.latent.query_rank});
  layer[kIndexKey] = layer.tensor(prefix + "wk.weight", {dim, model.hidden});
  layer[kIndexWeights] = layer.tensor(prefix + "weights_proj.weight", {heads, model.hidden});
  layer[kIndexNorm] = layer.tensor(prefix + "k_norm.weight", {dim});
  layer[kIndexNormBias] = layer.tensor(prefix + "k_norm.bias", {dim});
}

void read(const Fields& config, ModelConfig& model) {
  const int64_t heads = config.count("num_attention_heads");
  model.rotary_width = config.count("qk_rope_head_dim", 64);
  const int64_t dim = config.count("qk_nope_head_dim", 128) + model.rotary_width;
  model.attention = {.heads = heads,
                     .kv_heads = heads,
                     .head_dim = dim,
                     .scale = static_cast<float>(1 / std::sqrt(static_cast<double>(dim))),
                     .own_value_dim = config.count("v_head_dim", 128)};
  if (std::max(dim, model.attention.value_dim()) > kMaxHeadDim) {
    throw InputError("{}: a head is wider than the limit of {}", config.source(), kMaxHeadDim);
  }
  model.latent = {config.count("q_lora_rank", 0), config.count("kv_lora_rank")};
  if (model.family.keys.has("rope_interleave")) {
    model.family.adjacent_pairs = config.flag("rope_interleave", true);
  }
  if (model.family.keys.has("index_topk")) read_indexer(config, model);
}

void gather(LayerTensors& layer) {
  const ModelConfig& model = layer.config;
  const auto [query_rank, kv_rank] = model.latent;
  if (query_rank > 0) {
    layer.projection(kLatentQuery, "self_attn.q_a_proj", query_rank, model.hidden, model.qkv_bias);
    layer[kQueryNorm] = layer.tensor("self_attn.q_a_layernorm.weight", {query_rank});
    layer.projection(kQuery, "self_attn.q_b_proj", model.query_width(), query_rank);
  } else {
    layer.projection(kQuery, "self_attn.q_proj", model.query_width(), model.hidden);
  }
  layer.projection(kLatent, "self_attn.kv_a_proj_with_mqa", kv_rank + model.rotary_width,
                   model.hidden, model.qkv_bias);
  layer.split(kLatent, {kv_rank, model.rotary_width});
  layer[kKeyNorm] = layer.tensor("self_attn.kv_a_layernorm.weight", {kv_rank});
  layer.projection(kExpansion, "self_attn.kv_b_proj", model.expanded_width(), kv_rank);
  layer.projection(kOutput, "self_attn.o_proj", model.hidden,
                   model.attention.heads * model.attention.value_dim(), model.output_bias);
  if (model.indexer.kept > 0) gather_indexer(layer);
}

}  // namespace

const SublayerKind kLatentAttention{read, gather};

}  // namespace ropesearch
