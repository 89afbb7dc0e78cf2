// A model's weights on a GPU. Layers that do not fit arrive from their files while the layer before
// them computes.
#pragma once

#include <memory>

#include "kernels/cuda/device.h"

namespace ropesearch::cuda {

// The device memory that `load_weights` allocates.
int64_t weight_bytes(const WeightGroups& weights, int64_t resident_layers, Dtype dtype);

// Converts every weight that is not quantised to `dtype`. The store must outlive neither `device`
// nor the weights' data.
std::unique_ptr<WeightStore> load_weights(Device& device, const WeightGroups& weights,
                                          int64_t resident_layers, Dtype dtype);

}  // namespace ropesearch::cuda
