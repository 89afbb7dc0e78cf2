// The dense feed-forward part.
#include "eval/layers/sublayer.h"

namespace ropesearch {
namespace {

class Mlp final : public Sublayer {
 public:
  Mlp(const ModelConfig& model, Allocator& allocator)
      : gated_(allocator.gated(model.intermediate)) {}

  void run(const LayerStep& step) const override {
    const Matrix gated = step.like_in(gated_);
    step.device.gated_linear(step.in,
                             {step.linear(kGate), step.linear(kUp), step.config.activation}, gated);
    step.device.add_linear(gated, step.linear(kDown), step.out);
  }

 private:
  Matrix gated_;
};

}  // namespace

std::unique_ptr<Sublayer> make_mlp(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<Mlp>(model, allocator);
}

}  // namespace ropesearch
