// A hash of each weight, for the fingerprint.
#pragma once

#include <vector>

#include "kernels/tensor.h"

namespace ropesearch {

// Run folders depend on these values, so they must never change.
std::vector<uint64_t> weight_hashes(std::span<const Weight> weights);

}  // namespace ropesearch
