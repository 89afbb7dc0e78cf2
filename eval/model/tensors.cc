#include "eval/model/tensors.h"

#include <fmt/format.h>

#include <algorithm>

#include "kernels/quantisation.h"

namespace ropesearch {
namespace {

void gather_norms(LayerTensors& layer) {
  const Family& family = layer.config.family;
  const auto take = [&](LayerWeight slot, const std::string& name, const char* part = ".weight") {
    layer[slot] = layer.tensor(name + part, {layer.config.hidden});
  };
  if (family.norms != NormPlaces::after) take(kMixerNorm, "input_layernorm");
  if (family.norm_bias) take(kMixerNormBias, "input_layernorm", ".bias");
  if (family.norms == NormPlaces::after || family.norms == NormPlaces::both) {
    take(kAfterMixerNorm, family.names.after_mixer_norm);
    if (family.norms == NormPlaces::both) take(kFeedForwardNorm, family.names.feed_forward_norm);
    take(kAfterFeedForwardNorm, family.names.after_feed_forward_norm);
  } else if (family.one_parallel_norm && layer.config.parallel_residual) {
    layer[kFeedForwardNorm] = layer[kMixerNorm];
    layer[kFeedForwardNormBias] = layer[kMixerNormBias];
  } else {
    take(kFeedForwardNorm, "post_attention_layernorm");
    if (family.norm_bias) take(kFeedForwardNormBias, "post_attention_layernorm", ".bias");
  }
}

}  // namespace

LayerTensors::LayerTensors(const ModelConfig& model, int64_t index, const TensorSource& source,
                           WeightGroups& weights)
    : config(model),
      kind(model.kinds[index]),
      source_(source),
      weights_(weights),
      group_(weights.layers.emplace_back(kFeedForwardWeights)),
      prefix_(fmt::format("{}.layers.{}.",
                          model.family.layout == TensorLayout::gpt_neox ? "gpt_neox" : "model",
                          index)) {}

Weight& LayerTensors::operator[](int64_t slot) {
  if (slot >= std::ssize(group_)) group_.resize(slot + 1);
  return group_[slot];
}

Weight LayerTensors::tensor(const std::string& name, const std::vector<int64_t>& shape) const {
  return source_(prefix_ + name, shape);
}

void LayerTensors::projection(int64_t slot, const std::string& name, int64_t outputs,
                              int64_t inputs, bool bias) {
  (*this)[slot] = tensor(name + ".weight", {outputs, inputs});
  (*this)[slot + 1] = bias ? tensor(name + ".bias", {outputs}) : Weight{};
}

void LayerTensors::gated_mlp(const std::string& name, int64_t width) {
  projection(kGate, name + ".gate_proj", width, config.hidden, config.mlp_bias);
  projection(kUp, name + ".up_proj", width, config.hidden, config.mlp_bias);
  projection(kDown, name + ".down_proj", config.hidden, width, config.mlp_bias);
}

void LayerTensors::split(int64_t slot, const std::vector<int64_t>& widths) {
  const auto [weight, bias] = std::pair{group_[slot], group_[slot + 1]};
  int64_t first = 0;
  for (const int64_t width : widths) {
    group_[slot++] = rows_of(weight, first, width);
    group_[slot++] =
        bias.empty() ? bias : Weight{bias.data + first * size_of(bias.dtype), bias.dtype, 1, width};
    first += width;
  }
}

void LayerTensors::regroup(int64_t slot, int64_t heads, int64_t pieces) {
  for (Weight& fused : std::span(group_).subspan(slot, 2)) {
    if (fused.quantised()) fused = regrouped(fused, heads, pieces);
    if (fused.empty() || fused.quantised()) continue;
    const int64_t bytes = fused.bytes() / (pieces * heads);
    const auto copy = std::make_shared<std::vector<std::byte>>(fused.bytes());
    for (int64_t i = 0; i < pieces * heads; ++i) {
      std::copy_n(fused.data + i * bytes, bytes,
                  copy->data() + (i % pieces * heads + i / pieces) * bytes);
    }
    fused.data = copy->data();
    weights_.copies.push_back(copy);
  }
}

Weight LayerTensors::zeros(int64_t width) {
  const auto made = std::make_shared<std::vector<std::byte>>(width * size_of(Dtype::f32));
  weights_.copies.push_back(made);
  return {made->data(), Dtype::f32, 1, width};
}

Weight rows_of(const Weight& weight, int64_t first, int64_t count) {
  return weight.empty() ? weight : weight.slice(first, count);
}

const char* embedding_name(const ModelConfig& config) {
  return config.family.layout == TensorLayout::gpt_neox ? "gpt_neox.embed_in.weight"
                                                        : "model.embed_tokens.weight";
}

WeightGroups gather_weights(const ModelConfig& config, const TensorSource& source) {
  const std::string norm = config.family.names.final_norm;
  const Weight embedding = source(embedding_name(config), {config.vocabulary, config.hidden});
  WeightGroups weights;
  weights.shared = {
      embedding, source(norm + ".weight", {config.hidden}),
      config.tied_embeddings ? embedding : source(kHeadName, {config.vocabulary, config.hidden}),
      config.family.norm_bias ? source(norm + ".bias", {config.hidden}) : Weight{},
      config.family.head_bias ? source("lm_head.bias", {config.vocabulary}) : Weight{}};
  if (const int64_t width = config.layers * config.layer_embedding; width > 0) {
    weights.shared.insert(
        weights.shared.end(),
        {source("model.embed_tokens_per_layer.weight", {config.vocabulary, width}),
         source("model.per_layer_model_projection.weight", {width, config.hidden}),
         source("model.per_layer_projection_norm.weight", {config.layer_embedding})});
  }
  for (int64_t index = 0; index < config.layers; ++index) {
    LayerTensors layer(config, index, source, weights);
    gather_norms(layer);
    config.kinds[index].mixer->gather(layer);
    config.kinds[index].feed_forward->gather(layer);
    if (config.layer_embedding > 0) kLayerEmbedding.gather(layer);
    if (config.family.has_layer_gains) layer[kLayerGain] = layer.tensor("layer_scalar", {1});
  }
  return weights;
}

}  // namespace ropesearch
