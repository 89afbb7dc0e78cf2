// A quantised tensor as a checkpoint stores it, and the rules that read it. They compile for a GPU
// too.
#pragma once

#include <array>

#include "kernels/scalar.h"
#include "kernels/tensor.h"

namespace ropesearch {

// How one number is stored. Fingerprints hold these values, so add only at the end.
enum class Code { f32, bf16, f16, e4m3, e5m2, e8m0, e2m1, int8, uint8, uint4 };

ROPESEARCH_KERNEL int bits_of(Code code) {
  if (code == Code::f32) return 32;
  if (code == Code::bf16 || code == Code::f16) return 16;
  return code == Code::e2m1 || code == Code::uint4 ? 4 : 8;
}

constexpr Code code_of(Dtype dtype) {
  return dtype == Dtype::f32 ? Code::f32 : dtype == Dtype::bf16 ? Code::bf16 : Code::f16;
}

constexpr std::optional<Dtype> dtype_of(Code code) {
  for (const Dtype dtype : {Dtype::f32, Dtype::bf16, Dtype::f16}) {
    if (code == code_of(dtype)) return dtype;
  }
  return std::nullopt;
}

ROPESEARCH_KERNEL float float_of(uint32_t bits) {
  float value = 0;
  memcpy(&value, &bits, sizeof value);
  return value;
}

// A sign, an exponent and a mantissa, with no infinity or NaN.
template <int kExponent, int kMantissa>
ROPESEARCH_KERNEL float small_float(uint32_t bits) {
  constexpr uint32_t kBias = (1U << (kExponent - 1)) - 1;
  constexpr uint32_t kSign = 1U << (kExponent + kMantissa);
  const uint32_t rest = bits & (kSign - 1);
  const float size = rest >> kMantissa == 0
                         ? static_cast<float>(rest) * float_of((128 - kBias - kMantissa) << 23)
                         : float_of((rest << (23 - kMantissa)) + ((127 - kBias) << 23));
  return (bits & kSign) != 0 ? -size : size;
}

// The small floats are those of the OCP's Microscaling specification.
ROPESEARCH_KERNEL float value_of(Code code, uint32_t bits) {
  switch (code) {
    case Code::f32:
      return float_of(bits);
    case Code::bf16:
      return float_of(bits << 16);
    case Code::e5m2:
      bits <<= 8;
      [[fallthrough]];
    case Code::f16:
      if ((bits & 0x7C00) != 0x7C00) return small_float<5, 10>(bits);
      return float_of((bits & 0x8000) << 16 | 0x7F800000 | (bits & 0x3FF) << 13);
    case Code::e4m3:
      return (bits & 0x7F) == 0x7F ? NAN : small_float<4, 3>(bits);
    case Code::e8m0:
      return bits == 0xFF ? NAN : bits == 0 ? 0x1p-127F : float_of(bits << 23);
    case Code::e2m1:
      return small_float<2, 1>(bits);
    case Code::int8:
      return static_cast<float>(static_cast<int32_t>(bits ^ 0x80) - 0x80);
    default:
      return static_cast<float>(bits);
  }
}

// Where the rows, or the columns, of a plane lie. Runs of 2^run_bits of them are packed together,
// and `stride` elements lead from one run to the next.
struct Axis {
  int64_t stride = 1;
  int run_bits = 0;
  bool evens_first = false;  // Within a run, as AWQ packs.

  ROPESEARCH_KERNEL int64_t offset(int64_t index) const {
    const int64_t within = index & ((1 << run_bits) - 1);
    return (index >> run_bits) * stride +
           (evens_first ? within >> 1 | (within & 1) << (run_bits - 1) : within);
  }
};

// A matrix of codes, whose element (r, c) is number rows.offset(r) + cols.offset(c). Of two in a
// byte, the low half is the first. On the host it may be misaligned.
struct Plane {
  const std::byte* data = nullptr;
  int64_t bytes = 0;
  Code code = Code::f32;
  Axis rows;
  Axis cols;

  ROPESEARCH_KERNEL bool empty() const { return bytes == 0; }
};

// An element is (code - zero point - zero_offset) * scale * factor, with a scale and a zero point
// for each block.
struct Quantisation {
  Plane codes;
  Plane scales;
  Plane zeros;   // It may be empty.
  Plane groups;  // Unless it is empty: each column's column of `scales`, as an int32.
  int64_t block_rows = 1;
  int64_t block_cols = 1;
  int64_t matrix_rows = 1;  // In a stack of matrices, each starts its blocks anew.
  float zero_offset = 0;
  float factor = 1;

  ROPESEARCH_KERNEL int64_t scale_row(int64_t row) const {
    const int64_t each = (matrix_rows + block_rows - 1) / block_rows;
    return row / matrix_rows * each + row % matrix_rows / block_rows;
  }
  // Of a weight on the host.
  int64_t scale_col(int64_t col) const {
    if (groups.empty()) return col / block_cols;
    int32_t group = 0;
    memcpy(&group, groups.data + col * sizeof group, sizeof group);
    return group;
  }
};

inline constexpr std::array kPlanes = {&Quantisation::codes, &Quantisation::scales,
                                       &Quantisation::zeros, &Quantisation::groups};

ROPESEARCH_KERNEL int64_t stored_row(const RowMap& map, int64_t row) {
  row += map.skipped;
  if (map.pieces == 1) return map.first + row;
  const int64_t run = row / map.run;
  return map.first + (run % map.heads * map.pieces + run / map.heads) * map.run + row % map.run;
}

// A quantised weight with its rows from the order [head][piece] to [piece][head]. Nothing moves.
Weight regrouped(Weight weight, int64_t heads, int64_t pieces);

}  // namespace ropesearch
