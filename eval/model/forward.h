// The forward pass: a sequence and a scaling in, a loss for each token out.
#pragma once

#include <span>

#include "eval/model/plan.h"

namespace ropesearch {

// One worker. It takes all its device memory when it is made; `model` must outlive it.
class Evaluator {
 public:
  Evaluator(const Model& model, std::unique_ptr<Backend> backend, const MemoryPlan& plan);

  const Backend& backend() const { return *backend_; }
  const MemoryPlan& plan() const { return plan_; }

  // The negative log-likelihoods of tokens[first_scored..], each given all tokens before it.
  // The last layer and the logits are computed for those alone. `choices` gets the model's own
  // first choice for each of those tokens.
  std::vector<float> losses(std::span<const Token> tokens, const Scaling& scaling,
                            int64_t first_scored = 1, std::vector<float>* choices = nullptr);

 private:
  using Layer = std::span<const Weight>;

  void begin(std::span<const Token> tokens, const Scaling& scaling);
  // These work on rows [first, end), of at most a chunk.
  void run_layer(const Layer& layer, const LayerKind& kind, int64_t first, int64_t end,
                 int64_t first_needed);
  void score(int64_t first, int64_t end, bool choose);

  Norm norm(const Weight& gain, const Weight& bias = {}) const;
  // Queries or keys, of the rows from `first` on.
  void norm_and_rotate(const Weight& gain, const LayerKind& kind, int64_t first, Matrix x);
  // residual += linear(in), through a norm if there is a `gain`.
  void add_branch(Matrix in, const Linear& linear, const Weight& gain, Matrix residual);

  const ModelConfig& config_;
  MemoryPlan plan_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<WeightStore> weights_;
  Buffer memory_;
  Workspace work_;
};

}  // namespace ropesearch
