// Turns `--device` into backends.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <string>
#include <vector>

#include "kernels/backend.h"
#include "kernels/cuda/driver.h"
#include "kernels/devices/selftest.h"
#include "kernels/notify.h"

namespace ropesearch {

using FindGpus = std::function<cuda::Gpus()>;

struct DeviceRequest {
  std::string device = "auto";     // auto, cpu, cuda or cuda:0,1
  std::optional<Dtype> dtype;      // By default fp32 on the CPU and bf16 on a GPU.
  std::string attention = "auto";  // auto, fused or tiled
  // This process is number `share` of the `shares` that see the same GPUs, and divide them.
  int share = 0;
  int shares = 1;
  FindGpus find = cuda::find_gpus;
};

// One backend for each requested GPU, or none where the request comes to the CPU. Each has agreed
// with the CPU backend on `shape`. `auto` comes to the CPU only where there is no NVIDIA driver or
// no visible GPU. Throws InputError for a request that cannot be met.
std::vector<std::unique_ptr<Backend>> open_gpus(const DeviceRequest& request,
                                                const AttentionShape& shape, const Notify& notify);

struct DeviceCheck {
  std::string device;
  Dtype dtype;
  std::string attention_path;
  std::vector<Agreement> agreements;  // Empty if a library failed.
  std::optional<std::string> fault;
};

// The start-up check in full, on each requested GPU and each attention path that it may take.
// Where the request comes to the CPU, its vector kernels are compared with its baseline ones.
std::vector<DeviceCheck> check_devices(const DeviceRequest& request, const AttentionShape& shape);

}  // namespace ropesearch
