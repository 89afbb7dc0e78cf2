// Starts one of our kernels on a GPU.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/cuda/kernels.h"

namespace ropesearch::cuda {

[[nodiscard]] cudaError_t launch_on(cudaStream_t stream, const Kernel& kernel);

}  // namespace ropesearch::cuda
