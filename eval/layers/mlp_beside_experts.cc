// Gemma 4's MLP with experts beside it. Each has a norm on either side, and their results add up.
#include <cmath>

#include "eval/layers/sublayer.h"

namespace ropesearch {
namespace {

using namespace experts;

class MlpBesideExperts final : public Sublayer {
 public:
  MlpBesideExperts(const ModelConfig& model, Allocator& allocator)
      : sides_{{make_mlp(model, allocator), kMlpNorm, kAfterMlpNorm},
               {make_experts(model, allocator), kExpertsNorm, kAfterExpertsNorm}},
        router_gain_(1 / std::sqrt(static_cast<float>(model.hidden))),
        normed_(allocator.operands(model.hidden)),
        to_route_(allocator.operands(model.hidden)),
        result_(allocator.floats(model.hidden)),
        d_result_(allocator.gradient_operands(model.hidden)),
        d_to_route_(allocator.gradient_floats(model.hidden)) {}

  void run(const LayerStep& step) const override {
    prepare_routing(step);
    for (const Side& side : sides_)
      step.device.add_normalised(run_side(step, side).out, norm(step, side.after), step.out);
  }

  void backward(const BackwardStep& step) const override {
    Backend& device = step.device;
    const Matrix d_to_route = step.like_in(d_to_route_);
    const auto add_through = [&](Slot slot, Matrix d_normed) {
      device.normalise_backward(step.in, norm(step, slot), d_normed, d_normed);
      device.add_heads(1, {d_normed}, step.out);
    };
    prepare_routing(step);
    device.scale(0, d_to_route);
    for (const Side& side : sides_) {
      const BackwardStep inner{run_side(step, side), step.like_in(d_result_), step.turns, step.sums,
                               d_to_route};
      device.normalise_backward(inner.out, norm(step, side.after), step.d_result, inner.d_result);
      device.scale(0, inner.out);
      side.sublayer->backward(inner);
      add_through(side.before, inner.out);
    }
    device.scale(router_gain_, d_to_route);
    add_through(kRouterNorm, d_to_route);
  }

 private:
  struct Side {
    std::unique_ptr<Sublayer> sublayer;
    Slot before, after;
  };

  static Norm norm(const LayerStep& step, Slot slot) {
    return step.config.norm(step.weights[slot]);
  }

  void prepare_routing(const LayerStep& step) const {
    step.device.normalise(step.in, norm(step, kRouterNorm), step.like_in(to_route_));
    step.device.scale(router_gain_, step.like_in(to_route_));
  }

  // Returns the step that it ran, whose `out` has the result.
  LayerStep run_side(const LayerStep& step, const Side& side) const {
    LayerStep inner = step;
    inner.in = step.like_in(normed_);
    inner.out = step.like_in(result_);
    inner.to_route = step.like_in(to_route_);
    step.device.normalise(step.in, norm(step, side.before), inner.in);
    step.device.scale(0, inner.out);
    side.sublayer->run(inner);
    return inner;
  }

  Side sides_[2];
  float router_gain_;
  Matrix normed_, to_route_, result_, d_result_, d_to_route_;
};

}  // namespace

std::unique_ptr<Sublayer> make_mlp_beside_experts(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<MlpBesideExperts>(model, allocator);
}

}  // namespace ropesearch
