// Models of published shapes with random weights, so that a benchmark needs no download.
#pragma once

#include "eval/model/model.h"

namespace ropesearch {

std::vector<std::string_view> shape_names();

// A config.json for a name, in either case. Throws InputError for an unknown one.
Json shape_config(const std::string& name);

// bf16 weights of deviation 0.02 and norm gains of one, as transformers initialises them.
// Past 1 GiB the tensors overlap in host memory, which is still more than any cache holds.
Model random_model(const ModelConfig& config, uint64_t seed);

std::vector<Token> random_tokens(const ModelConfig& config, int64_t length, uint64_t seed);

}  // namespace ropesearch
