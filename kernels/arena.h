// Lays arrays out one after another in one allocation, or only adds up their sizes.
#pragma once

#include <stdexcept>

#include "kernels/tensor.h"

namespace ropesearch {

// cuBLAS chooses its kernels by alignment, up to this many bytes.
inline constexpr int64_t kAlignment = 256;

class Arena {
 public:
  // From a null start it only counts, and every array is null.
  explicit Arena(std::byte* start = nullptr, int64_t capacity = INT64_MAX)
      : start_(start), capacity_(capacity) {}

  int64_t bytes() const { return bytes_; }

  std::byte* take(int64_t bytes) {
    const int64_t offset = bytes_;
    bytes_ += round_up(bytes, kAlignment);
    if (bytes_ > capacity_) throw std::logic_error("an operation is larger than was reserved");
    return start_ == nullptr ? nullptr : start_ + offset;
  }
  Matrix matrix(Dtype dtype, int64_t rows, int64_t cols) {
    return {take(Matrix{nullptr, dtype, rows, cols}.bytes()), dtype, rows, cols};
  }
  template <class T>
  T* array(int64_t count) {
    return reinterpret_cast<T*>(take(count * int64_t{sizeof(T)}));
  }

 private:
  std::byte* start_;
  int64_t capacity_;
  int64_t bytes_ = 0;
};

}  // namespace ropesearch
