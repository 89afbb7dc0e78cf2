// Finds the tensors that make up a quantised weight, by their names and types.
#pragma once

#include "eval/model/quantisation_config.h"
#include "eval/model/safetensors.h"
#include "kernels/quantisation.h"

namespace ropesearch {

struct QuantisedTensor {
  Quantisation stored;
  std::string scales_name;
  std::vector<int64_t> scales_shape;
  bool scales_transposed = false;  // As [groups, outputs].
};

// `name` and `shape` are those that the tensor would have if it were not quantised.
bool is_quantised(const Shards& shards, const std::string& name);
// Checks every shape, scale and group index. Throws InputError.
QuantisedTensor read_quantised(const Shards& shards, const QuantisationConfig& config,
                               const std::string& name, const std::vector<int64_t>& shape);

}  // namespace ropesearch
