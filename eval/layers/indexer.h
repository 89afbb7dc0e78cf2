// DeepSeek Sparse Attention: a small attention of its own chooses the keys that each query sees.
#pragma once

#include "eval/layers/sublayer.h"

namespace ropesearch {

class Indexer {
 public:
  // Queries whose choice is held at once. It takes a float for each of their keys.
  static constexpr int64_t kRows = 8 * kBlockRows;

  Indexer(const ModelConfig& model, Room& room)
      : keys_(room.history(model.indexer.dim)),
        queries_(room.operands(model.indexer.heads * model.indexer.dim)),
        weights_(room.floats(model.indexer.heads)),
        chosen_(room.step.matrix(Dtype::f32, std::min(kRows, room.chunk_rows),
                                 round_up(room.length, kBlockRows))) {}

  void add_keys(const LayerStep& step) const {
    const Matrix keys = step.at_in(keys_);
    step.device.linear(step.in, {step.weights[latent::kIndexKey]}, keys);
    step.device.normalise(
        keys,
        {step.weights[latent::kIndexNorm], step.weights[latent::kIndexNormBias], 1e-6F, 0, true},
        keys);
    step.device.rotate(step.at_in(step.rotary.table), {keys.cols}, keys);
  }

  // The model also multiplies every score by a constant, which changes no choice.
  void add_queries(const LayerStep& step, Matrix latent_queries) const {
    step.device.linear(latent_queries, {step.weights[latent::kIndexQuery]},
                       step.like_out(queries_));
    step.device.rotate(step.at_out(step.rotary.table), {keys_.cols}, step.like_out(queries_));
    step.device.linear(step.needed(step.in), {step.weights[latent::kIndexWeights]},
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
