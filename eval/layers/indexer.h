// DeepSeek Sparse Attention: a small attention of its own chooses the keys that each query sees.
#pragma once

#include "eval/layers/sublayer.h"

namespace ropesearch {

class Indexer {
 public:
  // Queries whose choice is held at once. It takes a float for each of their keys.
  static constexpr int64_t kRows = 8 * kBlockRows;

  Indexer(const ModelConfig& model, Allocator& allocator)
      : keys_(allocator.history(model.indexer.dim)),
        unrotated_(allocator.kept_history(model.indexer.dim)),
        queries_(allocator.operands(model.indexer.heads * model.indexer.dim)),
        weights_(allocator.floats(model.indexer.heads)),
        chosen_(allocator.step.matrix(Dtype::f32, std::min(kRows, allocator.chunk_rows),
                                      round_up(allocator.rows, kBlockRows))) {}

  void add_keys(const LayerStep& step) const {
    const Matrix keys = step.at_in(keys_);
    step.device.linear(step.in, {step.weights[latent::kIndexKey]}, keys);
    step.device.normalise(
        keys,
        {step.weights[latent::kIndexNorm], step.weights[latent::kIndexNormBias], 1e-6F, 0, true},
        keys);
    step.keep(keys, unrotated_);
    rotate_keys(step);
  }

  Region kept(int64_t rows) const { return {unrotated_, rows}; }

  void recall(const LayerStep& step) const {
    step.recall(unrotated_, step.at_in(keys_));
    rotate_keys(step);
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
  Matrix choose(const LayerStep& step, int64_t row, int64_t count) const {
    const int64_t seen = step.first_out() + row + count;
    const Matrix chosen{chosen_.data, Dtype::f32, count, round_up(seen, kBlockRows)};
    step.device.choose_keys(
        {queries_.slice(row, count), weights_.slice(row, count), keys_.slice(0, seen),
         step.config.indexer.kept, step.rows.branches_from(seen - count)},
        chosen);
    return chosen;
  }

 private:
  void rotate_keys(const LayerStep& step) const {
    step.device.rotate(step.at_in(step.rotary.table), {keys_.cols}, step.at_in(keys_));
  }

  Matrix keys_, unrotated_, queries_, weights_, chosen_;
};

}  // namespace ropesearch
