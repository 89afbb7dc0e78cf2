// The keys and tensors of a mixture of experts.
#include "eval/model/tensors.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

using namespace experts;

constexpr int64_t kMaxExperts = 1 << 18;  // Over all layers.

bool is_any(ExpertStyle style, std::initializer_list<ExpertStyle> styles) {
  return std::ranges::count(styles, style) > 0;
}

bool is_deepseek(ExpertStyle style) {
  return is_any(style, {ExpertStyle::deepseek_v2, ExpertStyle::deepseek_v3});
}

Routing read_routing(const Fields& config, const Family& family, int64_t experts) {
  using enum ExpertStyle;
  const ExpertStyle style = family.experts;
  const bool v3 = style == deepseek_v3;
  Routing routing{
      .experts = experts,
      .chosen = config.count(style == gemma4 ? "top_k_experts" : "num_experts_per_tok"),
      .sigmoid = is_any(style, {deepseek_v3, llama4, minimax_m2}),
      .renormalise = family.renormalised || is_any(style, {mixtral, minimax_m2, gpt_oss, gemma4})};
  if (v3 || style == qwen) routing.renormalise |= config.flag("norm_topk_prob", false);
  if (is_deepseek(style)) {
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
  const int64_t dense = is_deepseek(style) ? config.count("first_k_dense_replace", 0, 0) : 0;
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
  shape.routing = read_routing(config, model.family, count);
  shape.interleaved = style == ExpertStyle::gpt_oss;
  shape.joined = shape.transposed =
      shape.interleaved || style == ExpertStyle::llama4 || model.family.joined_experts;
  if (style == ExpertStyle::gpt_oss &&
      (static_cast<float>(config.number("swiglu_limit", kClampLimit)) != kClampLimit ||
       static_cast<float>(config.number("swiglu_alpha", kClampedSlope)) != kClampedSlope)) {
    throw InputError("{}: only a swiglu_limit of {} and a swiglu_alpha of {} are implemented",
                     config.source(), kClampLimit, kClampedSlope);
  }
  const bool own_width =
      is_deepseek(style) || is_any(style, {ExpertStyle::qwen, ExpertStyle::gemma4});
  shape.width = config.count(own_width ? "moe_intermediate_size" : "intermediate_size");
  if (style == ExpertStyle::llama4) {
    shape.shared_width = shape.width;
  } else if (model.family.keys.has("shared_expert_intermediate_size")) {
    shape.shared_width = config.count("shared_expert_intermediate_size", {}, 0);
  } else if (is_deepseek(style)) {
    shape.shared_width = shape.width * config.count("n_shared_experts", 0, 0);
  }
  const std::vector<bool> sparse = read_sparse_layers(config, model);
  for (int64_t i = 0; i < model.layers; ++i) {
    if (sparse[i]) model.kinds[i].feed_forward = &kExperts;
  }
}

void gather_router(LayerTensors& layer, const std::string& prefix) {
  using enum ExpertStyle;
  const ExpertStyle style = layer.config.family.experts;
  const int64_t count = layer.config.experts.routing.experts;
  const char* name = style == gemma4                    ? "router.proj"
                     : is_any(style, {llama4, gpt_oss}) ? "router"
                                                        : "gate";
  layer[kRouter] = layer.tensor(prefix + name + ".weight", {count, layer.config.hidden});
  const auto take = [&](Slot slot, const char* own) {
    layer[slot] = layer.tensor(prefix + own, {count});
  };
  if (style == deepseek_v3) take(kRouterBias, "gate.e_score_correction_bias");
  if (style == minimax_m2) take(kRouterBias, "e_score_correction_bias");
  if (style == gpt_oss) take(kLogitBias, "router.bias");
  if (style == gemma4) take(kExpertGains, "router.per_expert_scale");
}

void gather_joined(LayerTensors& layer, const std::string& prefix) {
  const ExpertShape& shape = layer.config.experts;
  const int64_t count = shape.routing.experts;
  const auto share_out = [&](ExpertSlot slot, const char* name, const std::vector<int64_t>& sides) {
    const Weight all = layer.tensor(prefix + name, sides);
    const int64_t rows = sides.size() > 2 ? sides[1] : 1;
    for (int64_t e = 0; e < count; ++e)
      layer[kFirstExpert + e * kExpertSlots + slot] = rows_of(all, e * rows, rows);
  };
  const auto sides = [&](int64_t outputs, int64_t inputs) {
    return shape.transposed ? std::vector{count, inputs, outputs}
                            : std::vector{count, outputs, inputs};
  };
  const int64_t hidden = layer.config.hidden;
  share_out(kExpertGate, "experts.gate_up_proj", sides(2 * shape.width, hidden));
  share_out(kExpertDown, "experts.down_proj", sides(hidden, shape.width));
  if (layer.config.family.experts != ExpertStyle::gpt_oss) return;
  share_out(kExpertGateBias, "experts.gate_up_proj_bias", {count, 2 * shape.width});
  share_out(kExpertDownBias, "experts.down_proj_bias", {count, hidden});
}

void gather(LayerTensors& layer) {
  const ExpertStyle style = layer.config.family.experts;
  const ExpertShape& shape = layer.config.experts;
  const int64_t hidden = layer.config.hidden;
  const bool mixtral = is_any(style, {ExpertStyle::mixtral, ExpertStyle::minimax_m2});
  std::string prefix = mixtral ? "block_sparse_moe." : "mlp.";
  if (style == ExpertStyle::llama4) prefix = "feed_forward.";
  if (style == ExpertStyle::gemma4) prefix = "";
  // The last slot, so that every expert has all of its own.
  layer[kFirstExpert + shape.routing.experts * kExpertSlots - 1] = {};
  gather_router(layer, prefix);
  if (shape.shared_width > 0) {
    layer.gated_mlp(prefix + (is_deepseek(style) ? "shared_experts" : "shared_expert"),
                    shape.shared_width);
    if (style == ExpertStyle::qwen)
      layer[kSharedGate] = layer.tensor("mlp.shared_expert_gate.weight", {1, hidden});
  }
  if (shape.joined) return gather_joined(layer, prefix);
  for (int64_t e = 0; e < shape.routing.experts; ++e) {
    const auto take = [&](ExpertSlot slot, const char* name, int64_t rows, int64_t cols) {
      layer[kFirstExpert + e * kExpertSlots + slot] =
          layer.tensor(fmt::format("{}experts.{}.{}.weight", prefix, e, name), {rows, cols});
    };
    take(kExpertGate, mixtral ? "w1" : "gate_proj", shape.width, hidden);
    take(kExpertUp, mixtral ? "w3" : "up_proj", shape.width, hidden);
    take(kExpertDown, mixtral ? "w2" : "down_proj", hidden, shape.width);
  }
}

}  // namespace

const SublayerKind kExperts{read, gather};

}  // namespace ropesearch
