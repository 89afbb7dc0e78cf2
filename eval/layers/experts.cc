// A mixture of experts. Each expert runs once for a chunk, on the tokens that were routed to it.
#include "eval/layers/sublayer.h"
#include "kernels/convert.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// A shared expert has the dense MLP's slots.
enum Slot { kRouter = kFeedForwardWeights, kRouterBias, kSharedGate, kFirstExpert };
// Llama 4 stores its experts transposed, with gate and up as one in the first of these.
enum ExpertSlot { kExpertGate, kExpertUp, kExpertDown, kExpertSlots };

constexpr int64_t kMaxExperts = 1 << 18;  // Over all layers.

Routing read_routing(const Fields& config, ExpertStyle style, int64_t experts) {
  const bool v3 = style == ExpertStyle::deepseek_v3;
  Routing routing{.experts = experts,
                  .chosen = config.count("num_experts_per_tok"),
                  .sigmoid = v3 || style == ExpertStyle::llama4,
                  .renormalise = style == ExpertStyle::mixtral};
  if (v3 || style == ExpertStyle::qwen) routing.renormalise = config.flag("norm_topk_prob", false);
  if (v3 || style == ExpertStyle::deepseek_v2) {
    routing.gain = static_cast<float>(config.positive("routed_scaling_factor", 1));
    const std::string method = config.text("topk_method", "greedy");
    if (v3 || method == "group_limited_greedy") {
      routing.groups = config.count("n_group");
      routing.chosen_groups = config.count("topk_group");
      routing.leaders = v3 ? 2 : 1;
    } else if (method != "greedy") {
      throw InputError("{}: topk_method is \"{:.40}\"; expected greedy or group_limited_greedy",
                       config.source(), method);
    }
  }
  const int64_t group = experts / routing.groups;
  if (experts % routing.groups != 0 || routing.chosen_groups > routing.groups ||
      routing.leaders > group || routing.chosen > group * routing.chosen_groups) {
    throw InputError("{}: cannot choose {} of {} experts from {} of {} groups", config.source(),
                     routing.chosen, experts, routing.chosen_groups, routing.groups);
  }
  return routing;
}

std::vector<bool> read_sparse_layers(const Fields& config, const ModelConfig& model) {
  const ExpertStyle style = model.family.experts;
  const bool qwen = style == ExpertStyle::qwen;
  const bool llama4 = style == ExpertStyle::llama4;
  const int64_t step = qwen     ? config.count("decoder_sparse_step", 1)
                       : llama4 ? config.count("interleave_moe_layer_step", 1)
                                : 1;
  const int64_t dense = model.latent.kv_rank > 0 ? config.count("first_k_dense_replace", 0, 0) : 0;
  std::vector<bool> sparse(model.layers);
  for (int64_t i = dense; i < model.layers; ++i) sparse[i] = (i + 1) % step == 0;
  if (qwen && config.has("mlp_only_layers")) {
    for (const int64_t i : config.indices("mlp_only_layers", model.layers)) sparse[i] = false;
  } else if (llama4 && config.has("moe_layers")) {
    sparse.assign(model.layers, false);
    for (const int64_t i : config.indices("moe_layers", model.layers)) sparse[i] = true;
  } else if (model.family.keys.has("mlp_layer_types") && config.has("mlp_layer_types")) {
    sparse.clear();
    for (const std::string& type : config.texts("mlp_layer_types"))
      sparse.push_back(type == "sparse");
    if (std::ssize(sparse) != model.layers) {
      throw InputError("{}: expected one entry of \"mlp_layer_types\" for each of the {} layers",
                       config.source(), model.layers);
    }
  }
  return sparse;
}

void read(const Fields& config, ModelConfig& model) {
  const ExpertStyle style = model.family.experts;
  const int64_t count =
      config.count("n_routed_experts",
                   config.count("num_local_experts", config.count("num_experts", 0, 0), 0), 0);
  if (count == 0) return;
  if (count * model.layers > kMaxExperts) {
    throw InputError("{}: {} experts in each of {} layers are past the limit of {} in all",
                     config.source(), count, model.layers, kMaxExperts);
  }
  ExpertShape& shape = model.experts;
  shape.routing = read_routing(config, style, count);
  const bool own_width = style != ExpertStyle::mixtral && style != ExpertStyle::llama4;
  shape.width = config.count(own_width ? "moe_intermediate_size" : "intermediate_size");
  if (style == ExpertStyle::llama4) {
    shape.shared_width = shape.width;
  } else if (model.family.keys.has("shared_expert_intermediate_size")) {
    shape.shared_width = config.count("shared_expert_intermediate_size", {}, 0);
  } else if (model.latent.kv_rank > 0) {
    shape.shared_width = shape.width * config.count("n_shared_experts", 0, 0);
  }
  const std::vector<bool> sparse = read_sparse_layers(config, model);
  for (int64_t i = 0; i < model.layers; ++i) {
    if (sparse[i]) model.kinds[i].feed_forward = &kExperts;
  }
}

void gather_llama4(LayerTensors& layer) {
  const auto& [routing, width, shared_width] = layer.config.experts;
  const int64_t hidden = layer.config.hidden;
  layer[kRouter] = layer.tensor("feed_forward.router.weight", {routing.experts, hidden});
  layer.gated_mlp("feed_forward.shared_expert", shared_width);
  const Weight up =
      layer.tensor("feed_forward.experts.gate_up_proj", {routing.experts, hidden, 2 * width});
  const Weight down =
      layer.tensor("feed_forward.experts.down_proj", {routing.experts, width, hidden});
  for (int64_t e = 0; e < routing.experts; ++e) {
    layer[kFirstExpert + e * kExpertSlots + kExpertGate] = rows_of(up, e * hidden, hidden);
    layer[kFirstExpert + e * kExpertSlots + kExpertDown] = rows_of(down, e * width, width);
  }
}

void gather(LayerTensors& layer) {
  const ExpertStyle style = layer.config.family.experts;
  if (style == ExpertStyle::llama4) return gather_llama4(layer);
  const auto& [routing, width, shared_width] = layer.config.experts;
  const int64_t hidden = layer.config.hidden;
  const bool mixtral = style == ExpertStyle::mixtral;
  const std::string prefix = mixtral ? "block_sparse_moe." : "mlp.";
  layer[kRouter] = layer.tensor(prefix + "gate.weight", {routing.experts, hidden});
  if (style == ExpertStyle::deepseek_v3) {
    layer[kRouterBias] = layer.tensor("mlp.gate.e_score_correction_bias", {routing.experts});
  }
  if (shared_width > 0 && style == ExpertStyle::qwen) {
    layer.gated_mlp("mlp.shared_expert", shared_width);
    layer[kSharedGate] = layer.tensor("mlp.shared_expert_gate.weight", {1, hidden});
  } else if (shared_width > 0) {
    layer.gated_mlp("mlp.shared_experts", shared_width);
  }
  for (int64_t e = 0; e < routing.experts; ++e) {
    const auto take = [&](ExpertSlot slot, const char* name, int64_t rows, int64_t cols) {
      layer[kFirstExpert + e * kExpertSlots + slot] =
          layer.tensor(fmt::format("{}experts.{}.{}.weight", prefix, e, name), {rows, cols});
    };
    take(kExpertGate, mixtral ? "w1" : "gate_proj", width, hidden);
    take(kExpertUp, mixtral ? "w3" : "up_proj", width, hidden);
    take(kExpertDown, mixtral ? "w2" : "down_proj", hidden, width);
  }
}

class Experts final : public Sublayer {
 public:
  Experts(const ModelConfig& model, Room& room)
      : llama4_(model.family.experts == ExpertStyle::llama4),
        rows_(room.step.array<int32_t>(room.chunk_rows * model.experts.routing.chosen)),
        weights_(room.step.array<float>(room.chunk_rows * model.experts.routing.chosen)),
        logits_(room.floats(model.experts.routing.experts)),
        routed_(room.operands(model.hidden)),
        gated_(room.gated(model.experts.width)),
        gates_and_ups_(room.operands(llama4_ ? 2 * gated_.cols : 0)),
        result_(room.floats(model.hidden)),
        shared_(room.gated(model.experts.shared_width)),
        shared_gate_(room.floats(1)) {}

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

const SublayerKind kExperts{read, gather, make_sublayer<Experts>};

}  // namespace ropesearch
