// A model on the host: its config and its weights.
#pragma once

#include <memory>

#include "eval/model/tensors.h"

namespace ropesearch {

struct Model {
  ModelConfig config;
  WeightGroups weights;
  std::shared_ptr<const void> storage;  // Keeps alive what the weights point into.
};

// Maps a Hugging Face folder without reading the tensors. Throws InputError.
Model load_model(const fs::path& folder);

// A hash of all that decides the model's losses under a given scaling. It reads every weight.
std::string fingerprint(const Model& model);

}  // namespace ropesearch
