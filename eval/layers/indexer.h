// DeepSeek Sparse Attention: a small attention of its own chooses the keys that each query sees.
#pragma once

#include "eval/layers/sublayer.h"
#include "kernels/error.h"

namespace ropesearch {

class Indexer {
 public:
  enum Slot {
    kIndexQuery = kMixerWeights + 8,
    kIndexKey,
    kIndexWeights,
    kIndexNorm,
    kIndexNormBias
  };
  // Queries whose choice is held at once. It takes a float for each of their keys.
  static constexpr int64_t kRows = 8 * kBlockRows;

  static void read(const Fields& config, ModelConfig& model) {
    model.indexer = {config.count("index_n_heads"),
                     config.count("index_head_dim", {}, model.rotary_width),
                     config.count("index_topk")};
    if (model.latent.query_rank == 0 || model.indexer.dim > kMaxHeadDim) {
      throw InputError("{}: the indexer needs a q_lora_rank, and an index_head_dim of at most {}",
                       config.source(), kMaxHeadDim);
    }
  }

  static void gather(LayerTensors& layer) {
    const ModelConfig& model = layer.config;
    const auto [heads, dim, kept] = model.indexer;
    const std::string prefix = "self_attn.indexer.";
    layer[kIndexQuery] =
        layer.tensor(prefix + "wq_b.weight", {heads * dim, model.latent.query_rank});
    layer[kIndexKey] = layer.tensor(prefix + "wk.weight", {dim, model.hidden});
    layer[kIndexWeights] = layer.tensor(prefix + "weights_proj.weight", {heads, model.hidden});
    layer[kIndexNorm] = layer.tensor(prefix + "k_norm.weight", {dim});
    layer[kIndexNormBias] = layer.tensor(prefix + "k_norm.bias", {dim});
  }

  Indexer(const ModelConfig& model, Room& room)
      : keys_(room.history(model.indexer.dim)),
        queries_(room.operands(model.indexer.heads * model.indexer.dim)),
        weights_(room.floats(model.indexer.heads)),
        chosen_(room.step.matrix(Dtype::f32, std::min(kRows, room.chunk_rows),
                                 round_up(room.length, kBlockRows))) {}

  void add_keys(const LayerStep& step) const {
    const Matrix keys = step.at_in(keys_);
    step.device.linear(step.in, {step.weights[kIndexKey]}, keys);
    step.device.normalise(
        keys, {step.weights[kIndexNorm], step.weights[kIndexNormBias], 1e-6F, 0, true}, keys);
    step.device.rotate(step.at_in(step.rotary.table), {keys.cols}, keys);
  }

  // The model also multiplies every score by a constant, which changes no choice.
  void add_queries(const LayerStep& step, Matrix latent_queries) const {
    step.device.linear(latent_queries, {step.weights[kIndexQuery]}, step.like_out(queries_));
    step.device.rotate(step.at_out(step.rotary.table), {keys_.cols}, step.like_out(queries_));
    step.device.linear(step.needed(step.in), {step.weights[kIndexWeights]},
                       step.like_out(weights_));
  }

  // For at most kRows of the step's queries, from its `row`th on.
  KeyMask choose(const LayerStep& step, int64_t row, int64_t count) const {
    const int64_t seen = step.first_out() + row + count;
    const Matrix chosen{chosen_.data, Dtype::f32, count, round_up(seen, kBlockRows)};
    step.device.choose_keys({queries_.slice(row, count), weights_.slice(row, count),
                             keys_.slice(0, seen), step.config.indexer.kept},
                            chosen);
    return {.chosen = chosen};
  }

 private:
  Matrix keys_, queries_, weights_, chosen_;
};

}  // namespace ropesearch
