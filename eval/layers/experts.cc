// A mixture of experts. Each expert runs once for a chunk, on the tokens that were routed to it.
#include "eval/layers/routing.h"
#include "eval/layers/sublayer.h"
#include "kernels/convert.h"

namespace ropesearch {
namespace {

using namespace experts;

class Experts final : public Sublayer {
 public:
  Experts(const ModelConfig& model, Allocator& allocator)
      : llama4_(model.family.experts == ExpertStyle::llama4),
        rows_(allocator.step.array<int32_t>(allocator.chunk_rows * model.experts.routing.chosen)),
        weights_(allocator.step.array<float>(allocator.chunk_rows * model.experts.routing.chosen)),
        logits_(allocator.floats(model.experts.routing.experts)),
        routed_(allocator.operands(model.hidden)),
        gated_(allocator.gated(model.experts.width)),
        gates_and_ups_(allocator.operands(llama4_ ? 2 * gated_.cols : 0)),
        result_(allocator.floats(model.hidden)),
        shared_(allocator.gated(model.experts.shared_width)),
        shared_gate_(allocator.floats(1)) {}

  void run(const LayerStep& step) const override {
    Backend& device = step.device;
    const Routing& routing = step.config.experts.routing;
    device.linear(step.in, {step.weights[kRouter]}, step.like_in(logits_));
    const Routes routes = route(routing, device.read(step.like_in(logits_)),
                                floats_of(step.host_weights[kRouterBias]));
    upload(device, routes.rows, rows_);
    upload(device, routes.weights, weights_);
    for (int64_t e = 0; e < routing.experts; ++e) {
      const int64_t start = routes.starts[e];
      const int64_t count = routes.starts[e + 1] - start;
      if (count == 0) continue;
      // Llama 4 weighs an expert's input, and the others its output.
      const RowList plain{rows_ + start};
      const RowList weighted{rows_ + start, weights_ + start};
      device.gather_rows(step.in, llama4_ ? weighted : plain, routed_.slice(0, count));
      run_expert(step, step.weights.subspan(kFirstExpert + e * kExpertSlots), count);
      device.add_rows(result_.slice(0, count), llama4_ ? plain : weighted, step.out);
    }
    if (shared_.cols > 0) add_shared(step);
  }

 private:
  void run_expert(const LayerStep& step, std::span<const Weight> expert, int64_t count) const {
    Backend& device = step.device;
    const Activation activation = step.config.activation;
    const Matrix in = routed_.slice(0, count);
    const Matrix gated = gated_.slice(0, count);
    if (llama4_) {
      const Matrix both = gates_and_ups_.slice(0, count);
      const Matrix gates = shared_.slice(0, count);  // It is as wide, and not in use yet.
      device.linear(in, {expert[kExpertGate], {}, true}, both);
      device.copy_columns(1, gated.cols, {both}, {gates});
      device.copy_columns(1, gated.cols, {both, gated.cols}, {gated});
      device.multiply(gates, activation, gated);
    } else {
      device.gated_linear(in, {{expert[kExpertGate]}, {expert[kExpertUp]}, activation}, gated);
    }
    device.linear(gated, {expert[kExpertDown], {}, llama4_}, result_.slice(0, count));
  }

  void add_shared(const LayerStep& step) const {
    Backend& device = step.device;
    const Matrix gated = step.like_in(shared_);
    device.gated_linear(step.in, {step.linear(kGate), step.linear(kUp), step.config.activation},
                        gated);
    if (!step.weights[kSharedGate].empty()) {
      device.linear(step.in, {step.weights[kSharedGate]}, step.like_in(shared_gate_));
      device.multiply(step.like_in(shared_gate_), Activation::sigmoid, gated);
    }
    device.add_linear(gated, step.linear(kDown), step.out);
  }

  bool llama4_;
  int32_t* rows_;
  float* weights_;
  Matrix logits_, routed_, gated_, gates_and_ups_, result_, shared_, shared_gate_;
};

}  // namespace

std::unique_ptr<Sublayer> make_experts(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<Experts>(model, allocator);
}

}  // namespace ropesearch
