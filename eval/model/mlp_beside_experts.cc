// The keys and tensors of Gemma 4's MLP with experts beside it.
#include <utility>

#include "eval/model/tensors.h"

namespace ropesearch {
namespace {

using namespace experts;

void read(const Fields& config, ModelConfig& model) {
  if (!config.flag("enable_moe_block", false)) return;
  kExperts.read(config, model);
  for (LayerKind& kind : model.kinds) {
    if (kind.feed_forward == &kExperts) kind.feed_forward = &kMlpBesideExperts;
  }
}

void gather(LayerTensors& layer) {
  kMlp.gather(layer);
  kExperts.gather(layer);
  // Each of the three reads the residual through a norm of its own.
  const Weight usual = std::exchange(layer[kFeedForwardNorm], {});
  layer[kMlpNorm] = usual;
  for (const auto& [slot, name] : {std::pair{kRouterNorm, "router.scale"},
                                   {kAfterMlpNorm, "post_feedforward_layernorm_1.weight"},
                                   {kExpertsNorm, "pre_feedforward_layernorm_2.weight"},
                                   {kAfterExpertsNorm, "post_feedforward_layernorm_2.weight"}})
    layer[slot] = layer.tensor(name, {layer.config.hidden});
}

}  // namespace

const SublayerKind kMlpBesideExperts{read, gather};

}  // namespace ropesearch
