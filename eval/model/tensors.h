// A checkpoint's tensors, in the order that the forward pass takes them.
#pragma once

#include <functional>

#include "eval/model/config.h"

namespace ropesearch {

// Indices into WeightGroups::shared.
enum SharedWeight { kEmbedding, kFinalNorm, kHead, kFinalNormBias };

// Indices into a layer's group. A projection's bias follows its weight. What a family lacks is
// empty.
enum LayerWeight {
  kAttentionNorm,
  kMlpNorm,
  kQuery,
  kKey = kQuery + 2,
  kValue = kKey + 2,
  kOutput = kValue + 2,
  kGate = kOutput + 2,
  kUp = kGate + 2,
  kDown = kUp + 2,
  kAttentionNormBias = kDown + 2,
  kMlpNormBias,
  kAfterAttentionNorm,
  kAfterMlpNorm,
  kQueryNorm,
  kKeyNorm,
  kLayerWeights,
};

inline constexpr const char* kHeadName = "lm_head.weight";
const char* embedding_name(const ModelConfig& config);

// Gives the tensor of that name and shape: {rows, cols}, or {cols} for a vector.
using TensorSource =
    std::function<Weight(const std::string& name, const std::vector<int64_t>& shape)>;

// Asks `source` for each tensor that the config implies, by transformers' names.
WeightGroups gather_weights(const ModelConfig& config, const TensorSource& source);

}  // namespace ropesearch
