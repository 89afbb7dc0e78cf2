// Lays arrays out in one allocation, or only adds up their sizes.
#pragma once

#include <stdexcept>

#include "kernels/cuda/kernels.h"

namespace ropesearch::cuda {

// cuBLAS chooses its kernels by alignment, up to this many bytes.
inline constexpr int64_t kAlignment = 256;

class Scratch {
 public:
  // Only counts: every array is null.
  Scratch() = default;
  Scratch(std::byte* data, int64_t capacity) : data_(data), capacity_(capacity) {}

  View matrix(int64_t rows, int64_t cols, Dtype dtype) {
    return {take(rows * cols * size_of(dtype)), dtype, cols};
  }
  float* floats(int64_t count) {
    return reinterpret_cast<float*>(take(count * size_of(Dtype::f32)));
  }
  int64_t used() const { return used_; }

 private:
  std::byte* take(int64_t bytes) {
    const int64_t first = used_;
    used_ += round_up(bytes, kAlignment);
    if (capacity_ < 0) return nullptr;
    if (used_ > capacity_) throw std::logic_error("an operation is larger than was reserved");
    return data_ + first;
  }

  std::byte* data_ = nullptr;
  int64_t capacity_ = -1;
  int64_t used_ = 0;
};

}  // namespace ropesearch::cuda
