#include "eval/model/model.h"

#include <fmt/core.h>
#include <tbb/parallel_for.h>

#include <boost/algorithm/string/replace.hpp>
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

// transformers 5 can save a layer's experts as two tensors, with all of them in each.
std::optional<Weight> from_stacked_experts(const Checkpoint& checkpoint, const ModelConfig& config,
                                           std::string name, const std::vector<int64_t>& shape) {
  boost::replace_first(name, ".block_sparse_moe.", ".mlp.");
  if (checkpoint.has(name)) return checkpoint.get(name, shape);
  constexpr std::string_view kMarker = ".experts.";
  const size_t at = name.find(kMarker);
  if (at == std::string::npos || shape.size() != 2) return std::nullopt;
  const bool down = name.ends_with("down_proj.weight") || name.ends_with("w2.weight");
  const bool up = name.ends_with("up_proj.weight") || name.ends_with("w3.weight");
  const int64_t expert = std::stoll(name.substr(at + kMarker.size()));
  name = name.substr(0, at + kMarker.size()) + (down ? "down_proj" : "gate_up_proj");
  if (!checkpoint.has(name)) return std::nullopt;
  const int64_t rows = down ? shape[0] : 2 * shape[0];
  return rows_of(checkpoint.get(name, {config.experts.routing.experts, rows, shape[1]}),
                 expert * rows + (up ? shape[0] : 0), shape[0]);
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
  if (config.family.experts == ExpertStyle::none) return numbers;
  const auto add = [&](auto... values) { (numbers.push_back(static_cast<double>(values)), ...); };
  const Routing& routing = config.experts.routing;
  add(config.family.experts, config.family.qk_norm, config.family.adjacent_pairs, attention.heads,
      config.temperature.gain, config.temperature.step, config.indexer.kept,
      config.recurrent.key_heads, routing.chosen, routing.groups, routing.chosen_groups,
      routing.renormalise, routing.gain);
  for (const LayerKind& kind : config.kinds) {
    add(kind.mixer_gains.input, kind.mixer_gains.branch, kind.feed_forward_gains.input,
        kind.feed_forward_gains.branch);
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
    const std::string own = stored(head_only && name == embedding_name(config) ? kHeadName : name);
    const auto stacked =
        checkpoint->has(own) ? std::nullopt : from_stacked_experts(*checkpoint, config, own, shape);
    return stacked ? *stacked : checkpoint->get(own, shape);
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
  for (const Group& layer : model.weights.layers) add(layer, kMixerNormBias);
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
