// Causal attention on a GPU: fused in cuDNN, or tiled on cuBLAS with an online softmax.
#pragma once

#include "kernels/arena.h"
#include "kernels/cuda/cuda_backend.h"
#include "kernels/cuda/device.h"

namespace ropesearch::cuda {

// As Backend::attend takes them.
struct AttentionOperands {
  Matrix queries;
  Matrix keys;
  Matrix values;
  Matrix out;
  KeyMask mask;
  Matrix log_sums;
};

// One tile's memory. A row is one (query, head).
struct AttentionScratch {
  AttentionScratch(Arena& scratch, const PassShape& shape, const Settings& settings);

  int64_t tile_queries;
  int64_t tile_keys;
  int64_t fused_keys;  // Branches give cuDNN a multiple of this many, so that they need few plans.
  View scores{};
  View weights{};
  View weighted_values{};
  float* maxima = nullptr;
  float* sums = nullptr;
  float* carries = nullptr;
};

// For one block of queries at a time.
struct IndexScratch {
  IndexScratch(Arena& scratch, const PassShape& shape, const Settings& settings);

  View products;
  uint64_t* thresholds;
};

// As Backend::choose_keys.
void choose_keys(Device& device, const KeyIndex& index, Matrix chosen, const IndexScratch& scratch);

// It takes no mask.
void attend_fused(Device& device, const AttentionShape& shape, const AttentionOperands& operands);

// With `fuse_shared`, the context's keys that a whole tile of branch rows sees go to cuDNN, and the
// tiles add the rest to its softmax.
void attend_tiled(Device& device, const AttentionShape& shape, const AttentionOperands& operands,
                  const AttentionScratch& scratch, bool fuse_shared);

}  // namespace ropesearch::cuda
