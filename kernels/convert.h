// Conversion between element types on the host.
#pragma once

#include <vector>

#include "kernels/tensor.h"

namespace ropesearch {

// Rounds to the nearest even. Neither pointer need be aligned.
void convert(const void* from, Dtype from_dtype, void* to, Dtype to_dtype, int64_t count);

// Of a weight on the host.
std::vector<float> floats_of(const Weight& weight);

}  // namespace ropesearch
