// How a kernel addresses its work and its memory.
#pragma once

#include "kernels/operands.h"
#include "kernels/scalar.h"

#ifdef __CUDA_ARCH__
#define ROPESEARCH_UNROLL _Pragma("unroll")
#else
#define ROPESEARCH_UNROLL
#endif

namespace ropesearch::cuda {

inline constexpr int kPack = 8;

// Lanes past a cell's `count` are loaded as zero and are not stored.
struct Pack {
  float lane[kPack];
};

struct Cell {
  int64_t row;
  int64_t col;
  int count;
};

struct Grid {
  int64_t rows;
  int64_t cols;

  ROPESEARCH_KERNEL int64_t packs() const { return (cols + kPack - 1) / kPack; }
  ROPESEARCH_KERNEL Cell cell(int64_t row, int64_t pack) const {
    const int64_t left = cols - pack * kPack;
    return {row, pack * kPack, left < kPack ? static_cast<int>(left) : kPack};
  }
};

// A row-major matrix in device memory. A stride of zero repeats one row.
struct View {
  std::byte* data;
  Dtype dtype;
  int64_t stride;  // Elements from one row to the next.

  ROPESEARCH_KERNEL std::byte* at(const Cell& cell) const {
    return data + (cell.row * stride + cell.col) * (dtype == Dtype::f32 ? 4 : 2);
  }
};

// As BranchRows::at, from the device's copy.
template <class Memory>
ROPESEARCH_KERNEL BranchRow branch_row(Memory& memory, const BranchRow* rows, int64_t index,
                                       int64_t first_row) {
  return rows == nullptr ? BranchRow{0, first_row + index, 0} : memory.get(rows + index);
}

inline View view_of(const Matrix& matrix) { return {matrix.data, matrix.dtype, matrix.cols}; }

inline View view_of(const Weight& weight) {
  return {const_cast<std::byte*>(weight.data), weight.dtype, weight.rows == 1 ? 0 : weight.cols};
}

// From column `first` on.
inline View view_of(const Matrix& matrix, int64_t first, int64_t stride) {
  return {matrix.data + first * size_of(matrix.dtype), matrix.dtype, stride};
}

}  // namespace ropesearch::cuda
