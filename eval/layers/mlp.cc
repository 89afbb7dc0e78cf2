// The dense feed-forward part.
#include "eval/layers/gate_gradients.h"

namespace ropesearch {
namespace {

class Mlp final : public Sublayer {
 public:
  Mlp(const ModelConfig& model, Allocator& allocator)
      : gated_(allocator.gated(
            model.intermediate *
            std::ranges::max(model.kinds, {}, &LayerKind::mlp_multiple).mlp_multiple)),
        gradients_(gated_.cols, allocator) {}

  void run(const LayerStep& step) const override {
    const Matrix gated = gated_of(step);
    step.device.gated_linear(step.in, step.gated_linear(), gated);
    step.device.add_linear(gated, step.linear(kDown), step.out);
  }

  void backward(const BackwardStep& step) const override {
    const Matrix d_gated = gated_of(step);
    const GateGradients gradients = gradients_.cut(d_gated.rows, d_gated.cols);
    gradients.project(step.device, step.in, step.gated_linear());
    step.device.linear(step.d_result, back_through(step.linear(kDown)), d_gated);
    gradients.add_input(step.device, step.gated_linear(), d_gated, step.out);
  }

 private:
  Matrix gated_of(const LayerStep& step) const {
    return {gated_.data, gated_.dtype, step.in.rows, step.weights[kGate].rows};
  }

  Matrix gated_;
  GateGradients gradients_;
};

}  // namespace

std::unique_ptr<Sublayer> make_mlp(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<Mlp>(model, allocator);
}

}  // namespace ropesearch
