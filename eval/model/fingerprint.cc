#include "eval/model/fingerprint.h"

#include <tbb/parallel_for.h>

#include "eval/io/hash.h"

namespace ropesearch {
namespace {

using Group = std::vector<Weight>;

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
