// Attention backwards on a GPU, tiled on cuBLAS.
#pragma once

#include "kernels/arena.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/device.h"

namespace ropesearch::cuda {

// One tile's memory. A row is one (query, head).
struct AttentionGradientScratch {
  AttentionGradientScratch(Arena& scratch, const PassShape& shape, const Settings& settings);

  int64_t tile_queries;
  int64_t tile_keys;
  View scores{};
  View d_weights{};
  View weights{};
  View d_scores{};
  View moments{};
  float* means = nullptr;
};

// As Backend::attend_backward.
void attend_backward(Device& device, const AttentionShape& shape, const KeyMask& mask,
                     const AttentionGradients& all, const AttentionGradientScratch& memory);

}  // namespace ropesearch::cuda
