// A group of weights, laid out in one block of memory.
#pragma once

#include <map>

#include "kernels/cuda/device.h"

namespace ropesearch::cuda {

// The weights as they lie in a block.
struct Placed {
  std::vector<Weight> weights;
  std::vector<std::unique_ptr<Quantisation>> quantisations;
};

// Quantised weights stay as they are stored, and the others are converted to one dtype.
class Packing {
 public:
  Packing(std::vector<Weight> sources, Dtype dtype);

  int64_t bytes() const { return bytes_; }
  Placed place(const std::byte* block) const;
  void upload(Device& device, std::byte* block) const;
  // Into a block on the host, with all threads.
  void copy_to(std::byte* block) const;

 private:
  struct Tensor {
    const std::byte* data;
    int64_t bytes;               // In the block.
    std::optional<Dtype> dtype;  // Only if it has to be converted.

    auto operator<=>(const Tensor&) const = default;  // NOLINT(modernize-use-nullptr)
  };

  Tensor tensor_of(const Weight& weight) const;
  static Tensor tensor_of(const Plane& plane) { return {plane.data, plane.bytes, std::nullopt}; }
  // The bytes from `first` on, as they lie in the block.
  void copy_part(const Tensor& tensor, int64_t first, int64_t bytes, std::byte* to) const;

  std::vector<Weight> sources_;
  Dtype dtype_;
  std::map<Tensor, int64_t> offsets_;
  int64_t bytes_ = 0;
};

}  // namespace ropesearch::cuda
