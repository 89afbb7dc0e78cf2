// Causal attention on a GPU: fused in cuDNN, or tiled on cuBLAS with an online softmax.
#pragma once

#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/device.h"
#include "kernels/cuda/scratch.h"

namespace ropesearch::cuda {

// As Backend::attend takes them.
struct AttentionOperands {
  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix out;
};

// One tile's memory. A row is one (query, head).
struct AttentionScratch {
  AttentionScratch(Scratch& scratch, const PassShape& shape, const Settings& settings);

  int64_t tile_queries;
  int64_t tile_keys;
  View scores{};
  View weights{};
  View weighted_values{};
  float* maxima = nullptr;
  float* sums = nullptr;
  float* carries = nullptr;
};

void attend_fused(Device& device, const AttentionShape& shape, const AttentionOperands& operands);

void attend_tiled(Device& device, const AttentionShape& shape, const AttentionOperands& operands,
                  const AttentionScratch& scratch);

}  // namespace ropesearch::cuda
