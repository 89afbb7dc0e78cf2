// The kernel that expands a tile of a quantised weight.
#pragma once

#include "kernels/cuda/grid.h"
#include "kernels/quantisation.h"

namespace ropesearch::cuda {

// The grid is the weight's rows, or the tokens that choose them, by its columns from `first_col`.
struct Expand {
  Grid grid;
  Quantisation stored;
  RowMap rows;
  int64_t first_col;
  const Token* tokens;  // It may be null.
  float gain;
  View out;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const int64_t row =
        stored_row(rows, tokens == nullptr ? cell.row : memory.get(tokens + cell.row));
    const int64_t scale_row = stored.scale_row(row);
    const auto* groups = reinterpret_cast<const int32_t*>(stored.groups.data);
    int64_t col = first_col + cell.col;
    int64_t block = col / stored.block_cols;
    int64_t loaded = -1;
    float scale = 0;
    float zero = 0;
    Pack values{};
    ROPESEARCH_UNROLL
    for (int i = 0; i < kPack; ++i, ++col) {
      if (i >= cell.count) break;
      if (!stored.groups.empty()) {
        block = memory.get(groups + col);
      } else if (col == (block + 1) * stored.block_cols) {
        ++block;
      }
      if (block != loaded) {
        loaded = block;
        scale = read(memory, stored.scales, scale_row, block) * stored.factor;
        zero = stored.zeros.empty() ? 0 : read(memory, stored.zeros, scale_row, block);
        zero += stored.zero_offset;
      }
      values.lane[i] = (read(memory, stored.codes, row, col) - zero) * scale * gain;
    }
    memory.store(out, cell, values);
  }

  template <class Memory>
  ROPESEARCH_KERNEL static float read(Memory& memory, const Plane& plane, int64_t row,
                                      int64_t col) {
    const int64_t at = plane.rows.offset(row) + plane.cols.offset(col);
    const auto* bytes = reinterpret_cast<const uint8_t*>(plane.data);
    const int width = bits_of(plane.code);
    const uint32_t bits = width == 4
                              ? (uint32_t{memory.get(bytes + (at >> 1))} >> (at & 1) * 4) & 15
                          : width == 8  ? memory.get(bytes + at)
                          : width == 16 ? memory.get(reinterpret_cast<const uint16_t*>(bytes) + at)
                                        : memory.get(reinterpret_cast<const uint32_t*>(bytes) + at);
    return value_of(plane.code, bits);
  }
};

}  // namespace ropesearch::cuda
