// The forward pass: a sequence and a scaling in, a loss for each token out.
#pragma once

#include <span>

#include "eval/pass/plan.h"

namespace ropesearch {

// One worker. It takes all its device memory when it is made; `model` must outlive it.
class Evaluator {
 public:
  Evaluator(const Model& model, std::unique_ptr<Backend> backend, const MemoryPlan& plan);

  const Backend& backend() const { return *backend_; }
  const MemoryPlan& plan() const { return plan_; }

  PassResult run(const PassRequest& request);

  // The negative log-likelihoods of tokens[first_scored..], each given all tokens before it.
  // The last layer and the logits are computed for those alone. `choices` gets the model's own
  // first choice for each of those tokens.
  std::vector<float> losses(std::span<const Token> tokens, const Scaling& scaling,
                            int64_t first_scored = 1, std::vector<float>* choices = nullptr);

 private:
  PassRotary begin(std::span<const Token> tokens, const Scaling& scaling);
  // `step` has no `in` yet, and `residual` is its chunk.
  void run_layer(LayerStep step, Matrix residual);
  // Runs a sublayer into step.out, with what the family does to the residual around it.
  void add_sublayer(const SublayerKind* kind, LayerStep step, const Norm& before,
                    const Weight& gain_after, ResidualGains gains);
  // Rows [first, end), of at most a chunk.
  void score(int64_t first, int64_t end, bool choose);

  const Model& model_;
  const ModelConfig& config_;
  MemoryPlan plan_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<WeightStore> weights_;
  Buffer memory_;
  Workspace work_;
};

}  // namespace ropesearch
