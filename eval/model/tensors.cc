#include "eval/model/tensors.h"

#include <fmt/core.h>

#include <algorithm>

namespace ropesearch {
namespace {

// Outputs of a projection. Those of a bias lie along its one row.
Weight outputs_of(const Weight& weight, bool is_bias, int64_t first, int64_t count) {
  if (weight.empty()) return {};
  if (is_bias) return {weight.data + first * size_of(weight.dtype), weight.dtype, 1, count};
  return {weight.row(first), weight.dtype, count, weight.cols};
}

class LayerGatherer {
 public:
  LayerGatherer(const ModelConfig& config, int64_t index, const TensorSource& source,
                WeightGroups& weights)
      : config_(config),
        source_(source),
        weights_(weights),
        layer_(weights.layers.emplace_back(kLayerWeights)),
        prefix_(fmt::format("{}.layers.{}.",
                            config.family.layout == TensorLayout::gpt_neox ? "gpt_neox" : "model",
                            index)) {}

  void gather() {
    norms();
    if (config_.family.layout == TensorLayout::gpt_neox) return gpt_neox();
    const int64_t hidden = config_.hidden;
    const int64_t wide = config_.intermediate;
    if (config_.family.layout == TensorLayout::phi3) {
      projection(kQuery, "self_attn.qkv_proj", config_.query_width() + 2 * config_.kv_width(),
                 hidden, false);
      split(kQuery, {config_.query_width(), config_.kv_width(), config_.kv_width()});
      projection(kGate, "mlp.gate_up_proj", 2 * wide, hidden, false);
      split(kGate, {wide, wide});
    } else {
      projection(kQuery, "self_attn.q_proj", config_.query_width(), hidden, config_.qkv_bias);
      projection(kKey, "self_attn.k_proj", config_.kv_width(), hidden, config_.qkv_bias);
      projection(kValue, "self_attn.v_proj", config_.kv_width(), hidden, config_.qkv_bias);
      projection(kGate, "mlp.gate_proj", wide, hidden, config_.mlp_bias);
      projection(kUp, "mlp.up_proj", wide, hidden, config_.mlp_bias);
    }
    projection(kOutput, "self_attn.o_proj", hidden, config_.query_width(), config_.output_bias);
    projection(kDown, "mlp.down_proj", hidden, wide, config_.mlp_bias);
  }

 private:
  void norms() {
    const Family& family = config_.family;
    const auto take = [&](LayerWeight index, const char* name, int64_t width = 0) {
      layer_[index] = source_(prefix_ + name, {width > 0 ? width : config_.hidden});
    };
    if (family.norms != NormPlaces::after) take(kAttentionNorm, "input_layernorm.weight");
    // The name means the MLP's input in some families, and attention's output in others.
    take(family.norms == NormPlaces::before ? kMlpNorm : kAfterAttentionNorm,
         "post_attention_layernorm.weight");
    if (family.norms == NormPlaces::both) take(kMlpNorm, "pre_feedforward_layernorm.weight");
    if (family.norms != NormPlaces::before)
      take(kAfterMlpNorm, "post_feedforward_layernorm.weight");
    if (family.layer_norm) {
      take(kAttentionNormBias, "input_layernorm.bias");
      take(kMlpNormBias, "post_attention_layernorm.bias");
    }
    if (family.qk_norm == QkNorm::none) return;
    const bool each = family.qk_norm == QkNorm::each_head;
    take(kQueryNorm, "self_attn.q_norm.weight",
         each ? config_.attention.head_dim : config_.query_width());
    take(kKeyNorm, "self_attn.k_norm.weight",
         each ? config_.attention.head_dim : config_.kv_width());
  }

  void gpt_neox() {
    const int64_t hidden = config_.hidden;
    const int64_t width = config_.query_width();
    projection(kQuery, "attention.query_key_value", width + 2 * config_.kv_width(), hidden,
               config_.qkv_bias);
    regroup(layer_[kQuery]);
    regroup(layer_[kQuery + 1]);
    split(kQuery, {width, config_.kv_width(), config_.kv_width()});
    projection(kOutput, "attention.dense", hidden, width, config_.output_bias);
    projection(kGate, "mlp.dense_h_to_4h", config_.intermediate, hidden, config_.mlp_bias);
    projection(kDown, "mlp.dense_4h_to_h", hidden, config_.intermediate, config_.mlp_bias);
  }

  void projection(LayerWeight index, const char* name, int64_t outputs, int64_t inputs, bool bias) {
    layer_[index] = source_(prefix_ + name + ".weight", {outputs, inputs});
    if (bias) layer_[index + 1] = source_(prefix_ + name + ".bias", {outputs});
  }

  // Shares the projection at `index` out among itself and those that follow it.
  void split(int64_t index, const std::vector<int64_t>& widths) {
    const Linear fused{layer_[index], layer_[index + 1]};
    int64_t first = 0;
    for (const int64_t width : widths) {
      layer_[index++] = outputs_of(fused.weight, false, first, width);
      layer_[index++] = outputs_of(fused.bias, true, first, width);
      first += width;
    }
  }

  // From [head][query, key, value] to [query, key, value][head].
  void regroup(Weight& fused) {
    if (fused.empty()) return;
    const int64_t heads = config_.attention.heads;
    const int64_t piece = fused.bytes() / (3 * heads);
    const auto copy = std::make_shared<std::vector<std::byte>>(fused.bytes());
    for (int64_t i = 0; i < 3 * heads; ++i) {
      std::copy_n(fused.data + i * piece, piece, copy->data() + (i % 3 * heads + i / 3) * piece);
    }
    fused.data = copy->data();
    weights_.copies.push_back(copy);
  }

  const ModelConfig& config_;
  const TensorSource& source_;
  WeightGroups& weights_;
  std::vector<Weight>& layer_;
  std::string prefix_;
};

}  // namespace

const char* embedding_name(const ModelConfig& config) {
  return config.family.layout == TensorLayout::gpt_neox ? "gpt_neox.embed_in.weight"
                                                        : "model.embed_tokens.weight";
}

WeightGroups gather_weights(const ModelConfig& config, const TensorSource& source) {
  const bool neox = config.family.layout == TensorLayout::gpt_neox;
  const std::string norm = neox ? "gpt_neox.final_layer_norm" : "model.norm";
  const Weight embedding = source(embedding_name(config), {config.vocabulary, config.hidden});
  WeightGroups weights;
  weights.shared = {
      embedding, source(norm + ".weight", {config.hidden}),
      config.tied_embeddings ? embedding : source(kHeadName, {config.vocabulary, config.hidden}),
      config.family.layer_norm ? source(norm + ".bias", {config.hidden}) : Weight{}};
  for (int64_t index = 0; index < config.layers; ++index)
    LayerGatherer(config, index, source, weights).gather();
  return weights;
}

}  // namespace ropesearch
