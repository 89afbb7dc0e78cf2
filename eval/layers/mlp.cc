// The dense feed-forward part.
#include "eval/layers/gate_gradients.h"

namespace ropesearch {
namespace {

class Mlp final : public Sublayer {
 public:
  Mlp(const ModelConfig& model, Allocator& allocator)
      : gated_(allocator.gated(model.intermediate)), gradients_(model.intermediate, allocator) {}

  void run(const LayerStep& step) const override {
    const Matrix gated = step.like_in(gated_);
    step.device.gated_linear(step.in, step.gated_linear(), gated);
    step.device.add_linear(gated, step.linear(kDown), step.out);
  }

  void backward(const BackwardStep& step) const override {
    const Matrix d_gated = step.like_in(gated_);
    const GateGradients gradients = gradients_.cut(d_gated.rows, d_gated.cols);
    gradients.project(step.device, step.in, step.gated_linear());
    step.device.linear(step.d_result, back_through(step.linear(kDown)), d_gated);
    gradients.add_input(step.device, step.gated_linear(), d_gated, step.out);
  }

 private:
  Matrix gated_;
  GateGradients gradients_;
};

}  // namespace

std::unique_ptr<Sublayer> make_mlp(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<Mlp>(model, allocator);
}

}  // namespace ropesearch
