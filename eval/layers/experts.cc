// A mixture of experts. Each expert runs once for a chunk, on the tokens that were routed to it.
#include "eval/layers/gate_gradients.h"
#include "eval/layers/routing.h"
#include "kernels/convert.h"

namespace ropesearch {
namespace {

using namespace experts;

class Experts final : public Sublayer {
 public:
  Experts(const ModelConfig& model, Allocator& allocator)
      : shape_(model.experts),
        weighs_input_(model.family.experts == ExpertStyle::llama4),
        rows_(allocator.step.array<int32_t>(allocator.chunk_rows * model.experts.routing.chosen)),
        weights_(allocator.step.array<float>(allocator.chunk_rows * model.experts.routing.chosen)),
        logits_(allocator.floats(model.experts.routing.experts)),
        routed_(allocator.operands(model.hidden)),
        gated_(allocator.gated(model.experts.width)),
        gates_and_ups_(allocator.operands(shape_.joined ? 2 * gated_.cols : 0)),
        gates_(allocator.operands(shape_.joined ? gated_.cols : 0)),
        result_(allocator.floats(model.hidden)),
        shared_(allocator.gated(model.experts.shared_width)),
        shared_gate_(allocator.floats(1)),
        gradients_(std::max(gated_.cols, shared_.cols), allocator),
        spare_(allocator.gradient_operands(gradients_.gates.cols)),
        d_weights_(allocator.gradient_floats(1)),
        d_logits_(allocator.gradient_operands(logits_.cols)) {}

  void run(const LayerStep& step) const override {
    Backend& device = step.device;
    const Routes routes = find_routes(step, router_logits(step));
    for_experts(step, routes, [&](std::span<const Weight> expert, int64_t start, int64_t count) {
      const RowList plain{rows_ + start};
      const RowList weighted{rows_ + start, weights_ + start};
      device.gather_rows(step.in, weighs_input_ ? weighted : plain, routed_.slice(0, count));
      run_expert(step, expert, count);
      device.add_rows(result_.slice(0, count), weighs_input_ ? plain : weighted, step.out);
    });
    if (shared_.cols > 0) add_shared(step);
  }

  void backward(const BackwardStep& step) const override {
    Backend& device = step.device;
    const std::vector<float> logits = router_logits(step);
    const Routes routes = find_routes(step, logits);
    std::vector<float> d_weights(routes.weights.size());
    for_experts(step, routes, [&](std::span<const Weight> expert, int64_t start, int64_t count) {
      const RowList weighted{rows_ + start, weights_ + start};
      std::ranges::copy(back_through_expert(step, expert, weighted, count), &d_weights[start]);
      device.add_rows(result_.slice(0, count), weighted, step.out);
    });
    multiply_by_gains(step, routes, d_weights);
    device.write(route_backward(step.config.experts.routing, logits, routes, d_weights),
                 step.like_in(d_logits_));
    device.add_linear(step.like_in(d_logits_), back_through({step.weights[kRouter]}),
                      step.to_route.cols > 0 ? step.d_to_route : step.out);
    if (shared_.cols > 0) back_through_shared(step);
  }

 private:
  std::vector<float> router_logits(const LayerStep& step) const {
    step.device.linear(step.to_route.cols > 0 ? step.to_route : step.in,
                       {step.weights[kRouter], step.weights[kLogitBias]}, step.like_in(logits_));
    return step.device.read(step.like_in(logits_));
  }

  // They also go to the device.
  Routes find_routes(const LayerStep& step, std::span<const float> logits) const {
    Routes routes =
        route(step.config.experts.routing, logits, floats_of(step.host_weights[kRouterBias]));
    upload(step.device, routes.rows, rows_);
    std::vector<float> weights = routes.weights;
    multiply_by_gains(step, routes, weights);
    upload(step.device, weights, weights_);
    return routes;
  }

  // Gemma 4 has one for each expert.
  static void multiply_by_gains(const LayerStep& step, const Routes& routes,
                                std::vector<float>& entries) {
    const std::vector<float> gains = floats_of(step.host_weights[kExpertGains]);
    for (size_t e = 0; e < gains.size(); ++e) {
      for (int64_t i = routes.starts[e]; i < routes.starts[e + 1]; ++i) entries[i] *= gains[e];
    }
  }

  // Calls visit(weights, first entry, entries) for each expert that has any.
  static void for_experts(const LayerStep& step, const Routes& routes, const auto& visit) {
    for (int64_t e = 0; e < step.config.experts.routing.experts; ++e) {
      const int64_t count = routes.starts[e + 1] - routes.starts[e];
      if (count > 0)
        visit(step.weights.subspan(kFirstExpert + e * kExpertSlots), routes.starts[e], count);
    }
  }

  Linear joined(std::span<const Weight> expert) const {
    return {expert[kExpertGate], expert[kExpertGateBias], shape_.transposed};
  }
  Linear down(std::span<const Weight> expert) const {
    return {expert[kExpertDown], expert[kExpertDownBias], shape_.transposed};
  }

  // From `gates_and_ups_` to its two halves, or back.
  void part(Backend& device, Matrix gates, Matrix ups, bool back) const {
    const int64_t run = shape_.interleaved ? 1 : gates.cols;
    for (const auto& [half, first] : {std::pair{gates, int64_t{0}}, {ups, run}}) {
      const HeadColumns both{gates_and_ups_.slice(0, half.rows), first, 2 * run};
      const HeadColumns alone{half, 0, run};
      device.copy_columns(half.cols / run, run, back ? alone : both, back ? both : alone);
    }
  }

  void project_joined(Backend& device, Matrix in, std::span<const Weight> expert, Matrix gates,
                      Matrix ups) const {
    device.linear(in, joined(expert), gates_and_ups_.slice(0, in.rows));
    part(device, gates, ups, false);
  }

  void run_expert(const LayerStep& step, std::span<const Weight> expert, int64_t count) const {
    Backend& device = step.device;
    const Activation activation = step.config.activation;
    const Matrix in = routed_.slice(0, count);
    const Matrix gated = gated_.slice(0, count);
    if (shape_.joined) {
      project_joined(device, in, expert, gates_.slice(0, count), gated);
      device.multiply(gates_.slice(0, count), activation, gated);
    } else {
      device.gated_linear(in, {{expert[kExpertGate]}, {expert[kExpertUp]}, activation}, gated);
    }
    device.linear(gated, down(expert), result_.slice(0, count));
  }

  void add_shared(const LayerStep& step) const {
    Backend& device = step.device;
    const Matrix gated = step.like_in(shared_);
    device.gated_linear(step.in, step.gated_linear(), gated);
    if (!step.weights[kSharedGate].empty()) {
      device.linear(step.in, {step.weights[kSharedGate]}, step.like_in(shared_gate_));
      device.multiply(step.like_in(shared_gate_), Activation::sigmoid, gated);
    }
    device.add_linear(gated, step.linear(kDown), step.out);
  }

  // Takes the gradient of an expert's result to that of its input, in `result_`, and returns that
  // of its rows' weights.
  std::vector<float> back_through_expert(const BackwardStep& step, std::span<const Weight> expert,
                                         const RowList& weighted, int64_t count) const {
    Backend& device = step.device;
    const RowList plain{weighted.rows};
    const GatedLinear layer{{expert[kExpertGate]}, {expert[kExpertUp]}, step.config.activation};
    const Matrix routed = routed_.slice(0, count);
    const Matrix d_gated = gated_.slice(0, count);
    const Matrix d_in = result_.slice(0, count);
    const Matrix d_weights = d_weights_.slice(0, count);
    const GateGradients gradients = gradients_.cut(count, d_gated.cols);
    device.gather_rows(step.d_result, plain, routed);
    device.linear(routed, back_through(down(expert)), d_gated);
    std::vector<float> through_bias(count);
    if (const Weight& bias = expert[kExpertDownBias]; !bias.empty()) {
      device.linear(routed, {bias}, d_weights);
      through_bias = device.read(d_weights);
    }
    device.gather_rows(step.in, weighs_input_ ? weighted : plain, routed);
    if (shape_.joined) {
      project_joined(device, routed, expert, gradients.gates, gradients.ups);
    } else {
      gradients.project(device, routed, layer);
    }
    if (!weighs_input_)
      gradients.weigh(device, layer.activation, d_gated, spare_like(d_gated), d_weights);
    if (shape_.joined) {
      device.gate_backward(d_gated, layer.activation, gradients.gates, gradients.ups);
      part(device, gradients.gates, gradients.ups, true);
      device.linear(gates_and_ups_.slice(0, count), back_through(joined(expert)), d_in);
    } else {
      device.scale(0, d_in);
      gradients.add_input(device, layer, d_gated, d_in);
    }
    if (weighs_input_) {
      device.gather_rows(step.in, plain, routed);
      device.row_products(routed, d_in, d_weights);
    }
    std::vector<float> sums = device.read(d_weights);
    std::ranges::transform(sums, through_bias, sums.begin(), std::plus());
    return sums;
  }

  void back_through_shared(const BackwardStep& step) const {
    Backend& device = step.device;
    const Matrix d_gated = step.like_in(shared_);
    const GateGradients gradients = gradients_.cut(d_gated.rows, d_gated.cols);
    gradients.project(device, step.in, step.gated_linear());
    device.linear(step.d_result, back_through(step.linear(kDown)), d_gated);
    if (const Linear gate{step.weights[kSharedGate]}; !gate.weight.empty()) {
      const Matrix logits = step.like_in(shared_gate_);
      const Matrix d_weights = step.like_in(d_weights_);
      gradients.weigh(device, step.config.activation, d_gated, spare_like(d_gated), d_weights);
      device.linear(step.in, gate, logits);
      device.multiply(logits, Activation::sigmoid, d_gated);
      device.gate_backward(d_weights, Activation::sigmoid, logits, {});
      device.copy_columns(1, 1, {logits}, {spare_like(logits)});
      device.add_linear(spare_like(logits), back_through(gate), step.out);
    }
    gradients.add_input(device, step.gated_linear(), d_gated, step.out);
  }

  Matrix spare_like(Matrix x) const { return {spare_.data, spare_.dtype, x.rows, x.cols}; }

  ExpertShape shape_;
  bool weighs_input_;  // Llama 4 does, and the others weigh an expert's output.
  int32_t* rows_;
  float* weights_;
  Matrix logits_, routed_, gated_, gates_and_ups_, gates_, result_, shared_, shared_gate_;
  GateGradients gradients_;
  Matrix spare_, d_weights_, d_logits_;
};

}  // namespace

std::unique_ptr<Sublayer> make_experts(const ModelConfig& model, Allocator& allocator) {
  return std::make_unique<Experts>(model, allocator);
}

}  // namespace ropesearch
