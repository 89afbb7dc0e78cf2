#include "eval/model/model.h"

#include <fmt/core.h>
#include <tbb/parallel_for.h>

#include "eval/io/hash.h"
#include "eval/model/safetensors.h"

namespace ropesearch {
namespace {

constexpr const char* kEmbeddingName = "model.embed_tokens.weight";
constexpr const char* kHeadName = "lm_head.weight";

std::vector<Weight> gather_layer(const ModelConfig& config, int64_t index,
                                 const TensorSource& source) {
  const std::string prefix = fmt::format("model.layers.{}.", index);
  const int64_t hidden = config.hidden;
  std::vector<Weight> layer = {source(prefix + "input_layernorm.weight", {hidden}),
                               source(prefix + "post_attention_layernorm.weight", {hidden})};
  const auto add = [&](const char* name, int64_t outputs, int64_t inputs, bool bias) {
    layer.push_back(source(prefix + name + ".weight", {outputs, inputs}));
    layer.push_back(bias ? source(prefix + name + ".bias", {outputs}) : Weight{});
  };
  add("self_attn.q_proj", config.query_width(), hidden, config.qkv_bias);
  add("self_attn.k_proj", config.kv_width(), hidden, config.qkv_bias);
  add("self_attn.v_proj", config.kv_width(), hidden, config.qkv_bias);
  add("self_attn.o_proj", hidden, config.query_width(), config.output_bias);
  add("mlp.gate_proj", config.intermediate, hidden, config.mlp_bias);
  add("mlp.up_proj", config.intermediate, hidden, config.mlp_bias);
  add("mlp.down_proj", hidden, config.intermediate, config.mlp_bias);
  return layer;
}

}  // namespace

WeightGroups gather_weights(const ModelConfig& config, const TensorSource& source) {
  const Weight embedding = source(kEmbeddingName, {config.vocabulary, config.hidden});
  WeightGroups weights;
  weights.shared = {
      embedding, source("model.norm.weight", {config.hidden}),
      config.tied_embeddings ? embedding : source(kHeadName, {config.vocabulary, config.hidden})};
  for (int64_t index = 0; index < config.layers; ++index) {
    weights.layers.push_back(gather_layer(config, index, source));
  }
  return weights;
}

Model load_model(const fs::path& folder) {
  Model model{.config = read_config(folder)};
  const auto checkpoint = std::make_shared<const Checkpoint>(folder);
  // A tied tensor may be stored under either name.
  const bool head_only = model.config.tied_embeddings && !checkpoint->has(kEmbeddingName) &&
                         checkpoint->has(kHeadName);
  model.weights = gather_weights(model.config, [&](const std::string& name, const auto& shape) {
    return checkpoint->get(head_only && name == kEmbeddingName ? kHeadName : name, shape);
  });
  model.storage = checkpoint;
  return model;
}

std::string fingerprint(const Model& model) {
  std::vector<Weight> all = model.weights.shared;
  for (const auto& layer : model.weights.layers) all.insert(all.end(), layer.begin(), layer.end());
  std::vector<uint64_t> hashes(all.size());
  tbb::parallel_for(size_t{0}, all.size(), [&](size_t i) {
    hashes[i] = hash_bytes({all[i].data, static_cast<size_t>(all[i].bytes())}, all[i].rows);
  });
  const ModelConfig& config = model.config;
  const double numbers[] = {static_cast<double>(config.attention.head_dim), config.norm_epsilon,
                            config.rope.rotary.base};
  return to_hex(hash_of(hashes, hash_of(numbers)));
}

}  // namespace ropesearch
