#include "eval/layers/sublayer.h"

#include <map>

namespace ropesearch {

std::unique_ptr<Sublayer> make_sublayer(const SublayerKind* kind, const ModelConfig& model,
                                        Allocator& allocator) {
  static const std::map<const SublayerKind*, MakeSublayer*> kMakers = {
      {&kSoftmaxAttention, make_attention},
      {&kLocalAttention, make_local_attention},
      {&kSplitDeltaNet, make_delta_net},
      {&kMlpBesideExperts, make_mlp_beside_experts},
      {&kLayerEmbedding, make_layer_embedding},
      {&kLatentAttention, make_latent_attention},
      {&kDeltaNet, make_delta_net},
      {&kLightning, make_lightning},
      {&kMlp, make_mlp},
      {&kExperts, make_experts}};
  return kMakers.at(kind)(model, allocator);
}

}  // namespace ropesearch
