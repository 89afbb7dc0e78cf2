// A model on the host: its config and its weights, in the order that the forward pass takes them.
#pragma once

#include <functional>
#include <memory>

#include "eval/model/config.h"

namespace ropesearch {

// Indices into WeightGroups::shared.
enum SharedWeight { kEmbedding, kFinalNorm, kHead };

// Indices into a layer's group. A projection's bias, which may be empty, follows its weight.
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
};

struct Model {
  ModelConfig config;
  WeightGroups weights;
  std::shared_ptr<const void> storage;  // Keeps alive what the weights point into.
};

// Gives the tensor of that name and shape: {rows, cols}, or {cols} for a vector.
using TensorSource =
    std::function<Weight(const std::string& name, const std::vector<int64_t>& shape)>;

// Asks `source` for each tensor that the config implies, by transformers' names.
WeightGroups gather_weights(const ModelConfig& config, const TensorSource& source);

// Maps a Hugging Face folder without reading the tensors. Throws InputError.
Model load_model(const fs::path& folder);

// A hash of all that decides the model's losses under a given scaling. It reads every weight.
std::string fingerprint(const Model& model);

}  // namespace ropesearch
