// The pass: a request in, its result out. Its backward half is in backward.cc.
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

  // One of a layer's parts, with what the family does to the residual around it.
  struct PartOfLayer {
    const Sublayer& sublayer;
    Norm before, after;
    ResidualGains gains;
  };

  void check(const PassRequest& request) const;
  PassResult run_once(const PassRequest& request);
  // Takes the rows through every layer, and returns the kept context that they ran on, if any.
  const KeptContext* run_rows(const PackedRows& rows, const Context& context,
                              const Scaling& scaling, bool taped);
  // Reads the context, unless it is held already.
  KeptContext& kept(const Context& context);
  // `kept` is null if the context's rows are only read.
  void run_layers(const PackedRows& rows, const Scaling& scaling, ContextUse use, KeptContext* kept,
                  bool taped);
  void embed(const PackedRows& rows, bool with_context);
  PassRotary make_rotary(const PackedRows& rows, const Scaling& scaling);
  PassRows places_of(const PackedRows& rows, ContextUse use) const;
  // It has no rows yet.
  LayerStep layer_step(int64_t layer, const PassRotary& rotary, const PassRows& places);
  void recall(LayerStep layer, const KeptContext& kept);
  // It fills `step.in` itself.
  void run_layer(LayerStep step);
  void apply_layer_gain(const LayerStep& step, Matrix residual);
  PartOfLayer part_of(const LayerStep& step, LayerPart part) const;
  // Runs it into step.out.
  void add_part(LayerStep step, LayerPart part);
  RowScores score(const PackedRows& rows, KeyRange scored, bool choose);

  // In generate.cc.
  PassResult generate(const PassRequest& request);

  // The branches' scores, and their gradient, after a taped pass.
  std::pair<RowScores, Gradient> differentiate(const PassRequest& request, const PackedRows& rows,
                                               const Answers& answers, const KeptContext* kept);
  // The last residual's gradient is ready, and has been multiplied by `scale`.
  Gradient backward(const PackedRows& rows, const Scaling& scaling, const KeptContext* kept,
                    double scale);
  void backward_layer(const BackwardStep& step);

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
