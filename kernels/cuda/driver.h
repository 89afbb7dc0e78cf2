// Finds this machine's GPUs.
#pragma once

#include <functional>
#include <memory>
#include <string>

namespace ropesearch::cuda {

class Device;

struct Gpus {
  int count = 0;         // Those that CUDA_VISIBLE_DEVICES leaves.
  std::string why_none;  // Set where the count is zero.
  std::function<std::shared_ptr<Device>(int index)> open;
  std::string uuids;  // Their bytes, in the order of the GPUs.
};

// Asks the driver itself, so it also sees GPUs that this build cannot use.
// Throws InputError where a driver is installed but does not start.
Gpus find_gpus();

}  // namespace ropesearch::cuda

// The entry point of libropesearch_cuda.so. The caller owns the result.
extern "C" [[gnu::visibility("default")]] ropesearch::cuda::Device* ropesearch_open_gpu(int index);
