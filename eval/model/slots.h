// Where each tensor lies in a model's WeightGroups.
#pragma once

namespace ropesearch {

// Indices into WeightGroups::shared.
enum SharedWeight {
  kEmbedding,
  kFinalNorm,
  kHead,
  kFinalNormBias,
  kHeadBias,
  kLayerEmbeddings,
  kLayerEmbeddingProjection,
  kLayerEmbeddingNorm
};

// Indices into a layer's group. A projection's bias follows its weight. What a family lacks is
// empty.
enum LayerWeight {
  kMixerNorm,
  kFeedForwardNorm,
  kQuery,
  kKey = kQuery + 2,
  kValue = kKey + 2,
  kOutput = kValue + 2,
  kGate = kOutput + 2,
  kUp = kGate + 2,
  kDown = kUp + 2,
  kMixerNormBias = kDown + 2,
  kFeedForwardNormBias,
  kAfterMixerNorm,
  kAfterFeedForwardNorm,
  kQueryNorm,
  kKeyNorm,
  kValueNorm,
  kSinks,
  kEmbeddingGate,
  kEmbeddingOutput,
  kAfterEmbeddingNorm,
  kLayerGain,
  // From each of these on, a kind of part numbers the weights that only it has.
  kMixerWeights,
  kFeedForwardWeights = kMixerWeights + 16,
};

namespace latent {
enum Slot {
  kLatent = kMixerWeights,
  kSharedKey = kLatent + 2,
  kLatentQuery = kSharedKey + 2,
  kExpansion = kLatentQuery + 2,
  kIndexQuery = kExpansion + 2,
  kIndexKey,
  kIndexWeights,
  kIndexNorm,
  kIndexNormBias,
};
}  // namespace latent

namespace delta_net {
enum Slot {
  kMixed = kMixerWeights,
  kStrength = kMixed + 2,
  kStepSize = kStrength + 2,
  kTaps = kStepSize + 2,
  kLogRates,
  kOutputNorm,
  kOutputGate,  // Unless it is part of kMixed.
};
}  // namespace delta_net

namespace lightning {
enum Slot { kMixed = kMixerWeights, kOutputGate = kMixed + 2, kOutputNorm = kOutputGate + 2 };
}  // namespace lightning

namespace experts {
// A shared expert has the dense MLP's slots.
enum Slot {
  kRouter = kFeedForwardWeights,
  kRouterBias,  // For the choice alone.
  kSharedGate,
  kLogitBias,
  kExpertGains,
  // Where an MLP runs beside the experts.
  kRouterNorm,
  kMlpNorm,
  kAfterMlpNorm,
  kExpertsNorm,
  kAfterExpertsNorm,
  kFirstExpert
};
// Joined experts have gate and up as one in the first of these.
enum ExpertSlot {
  kExpertGate,
  kExpertUp,
  kExpertDown,
  kExpertGateBias,
  kExpertDownBias,
  kExpertSlots
};
}  // namespace experts

}  // namespace ropesearch
