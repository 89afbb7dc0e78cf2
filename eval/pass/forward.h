// The forward pass: a request in, its result out.
#pragma once

#include <span>

#include "eval/pass/kept.h"
#include "eval/pass/rows.h"

namespace ropesearch {

// One worker. It takes all its device memory when it is made; `model` must outlive it.
class Evaluator {
 public:
  Evaluator(const Model& model, std::unique_ptr<Backend> backend, const MemoryPlan& plan);

  const Backend& backend() const { return *backend_; }
  const MemoryPlan& plan() const { return plan_; }

  // Only the rows that are scored go through the last layer and the head. Throws InputError for a
  // token that the model lacks.
  PassResult run(const PassRequest& request);

 private:
  // What becomes of the context's rows.
  enum class ContextUse { read, keep, recall };

  void check(const PassRequest& request) const;
  // Reads the context, unless it is held already.
  const KeptContext& kept(const Context& context);
  // Takes the rows through every layer. `kept` is null if they are only read.
  void run_layers(const PackedRows& rows, const Scaling& scaling, ContextUse use,
                  const KeptContext* kept);
  void embed(const PackedRows& rows, bool with_context);
  PassRotary make_rotary(const PackedRows& rows, const Scaling& scaling);
  // It fills `step.in` itself.
  void run_layer(LayerStep step);
  // Runs a sublayer into step.out, with what the family does to the residual around it.
  void add_sublayer(const SublayerKind* kind, LayerStep step, const Norm& before,
                    const Weight& gain_after, ResidualGains gains);
  RowScores score(const PackedRows& rows, KeyRange scored, bool choose);

  const Model& model_;
  const ModelConfig& config_;
  MemoryPlan plan_;
  std::unique_ptr<Backend> backend_;
  std::unique_ptr<WeightStore> weights_;
  Buffer memory_;
  Workspace work_;
  KeptContexts kept_;
};

}  // namespace ropesearch
