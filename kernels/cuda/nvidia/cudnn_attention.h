// Fused attention from cuDNN, in a module of its own so that the tiled path works without it.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/device.h"

namespace ropesearch::cuda {

// Belongs to the GPU that was current when it was made, which must be current at every call.
class CudnnAttention {
 public:
  virtual ~CudnnAttention() = default;
  // Builds a plan the first time that it meets a problem.
  virtual void run(const FusedProblem& problem, const FusedOperands& operands) = 0;
};

}  // namespace ropesearch::cuda

// The entry point of libropesearch_cudnn.so. The caller owns the result.
extern "C" [[gnu::visibility("default")]] ropesearch::cuda::CudnnAttention* ropesearch_open_cudnn(
    cudaStream_t stream, std::byte* workspace, int64_t workspace_bytes);
