// The CUDA backend: the forward pass's operations as cuBLAS, cuDNN and kernel calls on a Device.
#pragma once

#include <memory>

#include "kernels/backend.h"

namespace ropesearch::cuda {

class Device;

// Each is a multiple of kBlockRows.
struct Tiles {
  int64_t queries = 1024;  // Of tiled attention.
  int64_t keys = 2048;
  int64_t vocabulary = 4096;
  int64_t expanded = 1 << 26;  // Elements of a quantised weight; no fewer than its longer side.
};

struct Settings {
  Dtype dtype = Dtype::bf16;
  bool fused = true;  // Attention from cuDNN, or else tiled on cuBLAS.
  Tiles tiles;
};

std::unique_ptr<Backend> make_backend(std::shared_ptr<Device> device, const Settings& settings);

}  // namespace ropesearch::cuda
