#include "kernels/cuda/packing.h"

#include <tbb/parallel_for.h>

#include <algorithm>

#include "kernels/arena.h"
#include "kernels/convert.h"

namespace ropesearch::cuda {

Packing::Packing(std::vector<Weight> sources, Dtype dtype)
    : sources_(std::move(sources)), dtype_(dtype) {
  const auto add = [&](const Tensor& tensor) {
    if (tensor.bytes > 0 && offsets_.try_emplace(tensor, bytes_).second)
      bytes_ += round_up(tensor.bytes, kAlignment);
  };
  for (const Weight& weight : sources_) {
    if (weight.quantised()) {
      for (const auto plane : kPlanes) add(tensor_of(weight.quantisation->*plane));
    } else {
      add(tensor_of(weight));
    }
  }
}

Packing::Tensor Packing::tensor_of(const Weight& weight) const {
  return {weight.data, weight.elements() * size_of(dtype_),
          weight.dtype == dtype_ ? std::nullopt : std::optional(weight.dtype)};
}

Placed Packing::place(const std::byte* block) const {
  Placed placed{sources_};
  for (Weight& weight : placed.weights) {
    if (weight.quantised()) {
      Quantisation& moved =
          *placed.quantisations.emplace_back(std::make_unique<Quantisation>(*weight.quantisation));
      for (const auto member : kPlanes) {
        Plane& plane = moved.*member;
        if (!plane.empty()) plane.data = block + offsets_.at(tensor_of(plane));
      }
      weight.quantisation = &moved;
    } else if (!weight.empty()) {
      weight = {block + offsets_.at(tensor_of(weight)), dtype_, weight.rows, weight.cols};
    }
  }
  return placed;
}

void Packing::copy_part(const Tensor& tensor, int64_t first, int64_t bytes, std::byte* to) const {
  if (!tensor.dtype) {
    std::copy_n(tensor.data + first, bytes, to);
    return;
  }
  const int64_t size = size_of(dtype_);
  convert(tensor.data + first / size * size_of(*tensor.dtype), *tensor.dtype, to, dtype_,
          bytes / size);
}

void Packing::upload(Device& device, std::byte* block) const {
  std::vector<std::byte> converted;
  for (const auto& [tensor, offset] : offsets_) {
    if (tensor.dtype) {
      converted.resize(tensor.bytes);
      copy_part(tensor, 0, tensor.bytes, converted.data());
    }
    device.upload(tensor.dtype ? converted.data() : tensor.data, block + offset, tensor.bytes);
  }
}

void Packing::copy_to(std::byte* block) const {
  constexpr int64_t kPartBytes = 4 << 20;
  std::vector<std::pair<const Tensor*, int64_t>> parts;
  for (const auto& [tensor, offset] : offsets_) {
    for (int64_t first = 0; first < tensor.bytes; first += kPartBytes)
      parts.emplace_back(&tensor, first);
  }
  tbb::parallel_for(size_t{0}, parts.size(), [&](size_t index) {
    const auto [tensor, first] = parts[index];
    copy_part(*tensor, first, std::min(kPartBytes, tensor->bytes - first),
              block + offsets_.at(*tensor) + first);
  });
}

}  // namespace ropesearch::cuda
