#include "kernels/convert.h"

#include <Eigen/Core>
#include <cstring>
#include <stdexcept>

namespace ropesearch {
namespace {

template <class Function>
void with_type(Dtype dtype, const Function& function) {
  switch (dtype) {
    case Dtype::f32:
      return function(0.0F);
    case Dtype::bf16:
      return function(Eigen::bfloat16(0.0F));
    case Dtype::f16:
      return function(Eigen::half(0.0F));
  }
}

}  // namespace

void convert(const void* from, Dtype from_dtype, void* to, Dtype to_dtype, int64_t count) {
  if (count == 0) return;
  if (from_dtype == to_dtype) {
    std::memcpy(to, from, count * size_of(to_dtype));
    return;
  }
  with_type(from_dtype, [&](auto source) {
    with_type(to_dtype, [&](auto target) {
      for (int64_t i = 0; i < count; ++i) {
        std::memcpy(static_cast<void*>(&source),
                    static_cast<const std::byte*>(from) + i * sizeof source, sizeof source);
        target = static_cast<decltype(target)>(static_cast<float>(source));
        std::memcpy(static_cast<std::byte*>(to) + i * sizeof target, &target, sizeof target);
      }
    });
  });
}

std::vector<float> floats_of(const Weight& weight) {
  if (weight.quantised()) throw std::logic_error("a quantised weight needs cpu::expand");
  std::vector<float> values(weight.elements());
  convert(weight.data, weight.dtype, values.data(), Dtype::f32, weight.elements());
  return values;
}

}  // namespace ropesearch
