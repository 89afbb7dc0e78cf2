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

// Maps a Hugging Face folder and reads no tensor but a quantised weight's scales. Throws
// InputError.
Model load_model(const fs::path& folder);

}  // namespace ropesearch
