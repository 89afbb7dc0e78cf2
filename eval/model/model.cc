#include "eval/model/model.h"

#include <fmt/core.h>
#include <tbb/parallel_for.h>

#include <cstring>

#include "eval/io/hash.h"
#include "eval/model/safetensors.h"

namespace ropesearch {
namespace {

using Group = std::vector<Weight>;

// Where a checkpoint keeps a tensor, which depends on the release of transformers that saved it.
std::string stored_name(const Checkpoint& checkpoint, const ModelConfig& config,
                        const std::string& name) {
  std::vector<std::string> others;
  if (config.family.layout == TensorLayout::gpt_neox && name == kHeadName)
    others = {"embed_out.weight"};
  if (config.multimodal) {
    others = {"language_model." + name, "model.language_model." + name.substr(name.find('.') + 1)};
    if (name == kHeadName) others.pop_back();
  }
  for (const std::string& other : others) {
    if (checkpoint.has(other)) return other;
  }
  return name;
}

// What Llama's mathematics leaves unsaid. Empty for a model that keeps to it.
std::vector<double> departures(const ModelConfig& config) {
  const AttentionShape& attention = config.attention;
  const Words llama_like{"llama mistral qwen2"};
  if (llama_like.has(config.family.model_type) && attention.window == 0 &&
      config.activation == Activation::silu)
    return {};
  std::vector<double> numbers = {static_cast<double>(attention.window),
                                 attention.scale,
                                 attention.cap,
                                 static_cast<double>(config.activation),
                                 config.logit_cap,
                                 config.parallel_residual ? 1.0 : 0.0,
                                 static_cast<double>(config.rope.rotary.pairs),
                                 config.local_base};
  for (const LayerKind& kind : config.kinds) {
    numbers.push_back(2 * static_cast<double>(kind.rotary) + (kind.slides ? 1 : 0));
  }
  return numbers;
}

}  // namespace

Model load_model(const fs::path& folder) {
  Model model{.config = read_config(folder)};
  ModelConfig& config = model.config;
  const auto checkpoint = std::make_shared<const Checkpoint>(folder);
  const auto stored = [&](const std::string& name) {
    return stored_name(*checkpoint, config, name);
  };
  const bool has_head = checkpoint->has(stored(kHeadName));
  // A tied tensor may be stored under either name. Stored twice and unequal, it is not tied, as in
  // transformers.
  const bool head_only =
      config.tied_embeddings && has_head && !checkpoint->has(stored(embedding_name(config)));
  if (config.tied_embeddings && has_head && !head_only) {
    const Weight head = checkpoint->get(stored(kHeadName), {config.vocabulary, config.hidden});
    const Weight table =
        checkpoint->get(stored(embedding_name(config)), {config.vocabulary, config.hidden});
    config.tied_embeddings =
        head.dtype == table.dtype && std::memcmp(head.data, table.data, head.bytes()) == 0;
  }
  model.weights = gather_weights(config, [&](const std::string& name, const auto& shape) {
    return checkpoint->get(stored(head_only && name == embedding_name(config) ? kHeadName : name),
                           shape);
  });
  model.storage = checkpoint;
  return model;
}

// Run folders hold this, so a model's value must never change: a new entry of a group or a new
// number may count only for the models that have it.
std::string fingerprint(const Model& model) {
  Group all;
  const auto add = [&](const Group& group, int64_t always) {
    for (int64_t i = 0; i < std::ssize(group); ++i) {
      if (i < always || !group[i].empty()) all.push_back(group[i]);
    }
  };
  add(model.weights.shared, kFinalNormBias);
  for (const Group& layer : model.weights.layers) add(layer, kAttentionNormBias);
  std::vector<uint64_t> hashes(all.size());
  tbb::parallel_for(size_t{0}, all.size(), [&](size_t i) {
    hashes[i] = hash_bytes({all[i].data, static_cast<size_t>(all[i].bytes())}, all[i].rows);
  });
  const ModelConfig& config = model.config;
  std::vector<double> numbers = departures(config);
  numbers.insert(numbers.end(), {static_cast<double>(config.attention.head_dim),
                                 config.norm_epsilon, config.rope.rotary.base});
  return to_hex(hash_of(hashes, hash_of(numbers)));
}

}  // namespace ropesearch
