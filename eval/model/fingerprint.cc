// Run folders hold the fingerprint, so a model's value must never change. Every list here is part
// of it: add only at a list's end, and only what no earlier model has.
#include "eval/model/fingerprint.h"

#include <algorithm>
#include <stdexcept>
#include <utility>

#include "eval/io/hash.h"
#include "eval/model/weight_hashes.h"

namespace ropesearch {
namespace {

using Group = std::vector<Weight>;
using Slots = std::vector<int64_t>;

// An enumerator counts as its place in `order`, whatever its own value.
template <class Enum>
double place(Enum value, std::initializer_list<Enum> order) {
  const auto found = std::ranges::find(order, value);
  if (found == order.end()) throw std::logic_error("the fingerprint lacks an enumerator");
  return static_cast<double>(found - order.begin());
}

// What Llama's mathematics leaves unsaid. Empty for a model that keeps to it.
std::vector<double> departures(const ModelConfig& config) {
  const Family& family = config.family;
  const AttentionShape& attention = config.attention;
  if (family.llama_like && attention.window == 0 && config.activation == Activation::silu)
    return {};
  std::vector<double> numbers;
  const auto add = [&](auto... values) { (numbers.push_back(static_cast<double>(values)), ...); };
  add(attention.window, attention.scale, attention.cap,
      place(config.activation,
            {Activation::silu, Activation::gelu, Activation::tanh_gelu, Activation::clamped}),
      config.logit_cap, config.parallel_residual, config.rope.rotary.pairs, config.local_base);
  for (const LayerKind& kind : config.kinds) {
    add(2 * place(kind.rotary, {LayerRotary::scaled, LayerRotary::local, LayerRotary::none}) +
        (kind.slides ? 1 : 0));
  }
  if (family.keys.has("logits_scaling") || family.keys.has("logit_scale"))
    add(config.embedding_gain, config.logit_gain, config.kinds[0].mixer_gains.branch);
  if (family.rope.has_temperature) add(config.temperature.gain, config.temperature.step);
  if (family.experts == ExpertStyle::none) return numbers;
  const Routing& routing = config.experts.routing;
  add(place(family.experts,
            {ExpertStyle::none, ExpertStyle::mixtral, ExpertStyle::qwen, ExpertStyle::deepseek_v2,
             ExpertStyle::deepseek_v3, ExpertStyle::llama4, ExpertStyle::minimax_m2,
             ExpertStyle::gpt_oss, ExpertStyle::gemma4}),
      place(family.qk_norm,
            {QkNorm::none, QkNorm::each_head, QkNorm::all_heads, QkNorm::after_rotation}),
      family.adjacent_pairs, attention.heads, config.temperature.gain, config.temperature.step,
      config.indexer.kept, config.recurrent.key_heads, routing.chosen, routing.groups,
      routing.chosen_groups, routing.renormalise, routing.gain);
  for (const LayerKind& kind : config.kinds) {
    add(kind.mixer_gains.input, kind.mixer_gains.branch, kind.feed_forward_gains.input,
        kind.feed_forward_gains.branch);
  }
  return numbers;
}

Slots own_slots(const SublayerKind* mixer) {
  if (mixer == &kLatentAttention) {
    using namespace latent;
    return {kLatent,    kLatent + 1, kSharedKey, kSharedKey + 1, kLatentQuery, kLatentQuery + 1,
            kExpansion, kIndexQuery, kIndexKey,  kIndexWeights,  kIndexNorm,   kIndexNormBias};
  }
  if (mixer == &kDeltaNet || mixer == &kSplitDeltaNet) {
    using namespace delta_net;
    return {kMixed, kStrength, kStepSize,   kStepSize + 1,
            kTaps,  kLogRates, kOutputNorm, kOutputGate};
  }
  if (mixer == &kLightning)
    return {lightning::kMixed, lightning::kOutputGate, lightning::kOutputNorm};
  return {};
}

// Those of a layer that count only where they are filled.
Slots optional_slots(const LayerKind& kind, int64_t expert_count) {
  using namespace experts;
  Slots slots = {kMixerNormBias,        kFeedForwardNormBias, kAfterMixerNorm,
                 kAfterFeedForwardNorm, kQueryNorm,           kKeyNorm};
  std::ranges::copy(own_slots(kind.mixer), std::back_inserter(slots));
  slots.insert(slots.end(), {kRouter, kRouterBias, kSharedGate});
  for (int64_t e = 0; e < expert_count; ++e) {
    for (const int64_t part :
         {kExpertGate, kExpertUp, kExpertDown, kExpertGateBias, kExpertDownBias})
      slots.push_back(kFirstExpert + e * kExpertSlots + part);
  }
  slots.insert(slots.end(), {kValueNorm, kSinks, kEmbeddingGate, kEmbeddingOutput,
                             kAfterEmbeddingNorm, kLayerGain});
  slots.insert(slots.end(), {kLogitBias, kExpertGains, kRouterNorm, kMlpNorm, kAfterMlpNorm,
                             kExpertsNorm, kAfterExpertsNorm});
  return slots;
}

// The weights in the order that they are hashed in, wherever the pass keeps them.
Group ordered_weights(const Model& model) {
  Group all;
  const auto add = [&](Group group, const Slots& always, const Slots& optional) {
    const auto take = [&](int64_t slot) {
      return slot < std::ssize(group) ? std::exchange(group[slot], {}) : Weight{};
    };
    for (const int64_t slot : always) all.push_back(take(slot));
    for (const int64_t slot : optional) {
      if (const Weight weight = take(slot); !weight.empty()) all.push_back(weight);
    }
    if (!std::ranges::all_of(group, &Weight::empty))
      throw std::logic_error("the fingerprint lacks a weight's slot");
  };
  add(model.weights.shared, {kEmbedding, kFinalNorm, kHead},
      {kFinalNormBias, kHeadBias, kLayerEmbeddings, kLayerEmbeddingProjection,
       kLayerEmbeddingNorm});
  Slots always = {kMixerNorm, kFeedForwardNorm};
  for (const int64_t projection : {kQuery, kKey, kValue, kOutput, kGate, kUp, kDown})
    always.insert(always.end(), {projection, projection + 1});
  const ModelConfig& config = model.config;
  for (int64_t layer = 0; layer < config.layers; ++layer) {
    add(model.weights.layers[layer], always,
        optional_slots(config.kinds[layer], config.experts.routing.experts));
  }
  return all;
}

}  // namespace

std::string fingerprint(const Model& model) {
  const std::vector<uint64_t> hashes = weight_hashes(ordered_weights(model));
  const ModelConfig& config = model.config;
  std::vector<double> numbers = departures(config);
  numbers.insert(numbers.end(), {static_cast<double>(config.attention.head_dim),
                                 config.norm_epsilon, config.rope.rotary.base});
  return to_hex(hash_of(hashes, hash_of(numbers)));
}

}  // namespace ropesearch
