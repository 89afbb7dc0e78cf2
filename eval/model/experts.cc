// The keys and tensors of a mixture of experts.
#include "eval/model/tensors.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

using namespace experts;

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

}  // namespace

const SublayerKind kExperts{read, gather};

}  // namespace ropesearch
