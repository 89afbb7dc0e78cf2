// The kernels of linear attention.
#pragma once

#include "kernels/cuda/maps.h"

namespace ropesearch::cuda {

struct Convolve {
  Grid grid;
  View before;  // Null at the start of a sequence.
  View in;
  View taps;
  int64_t count;  // Of taps.
  Activation activation;
  View out;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    Pack sum{};
    for (int64_t tap = 0; tap < count; ++tap) {
      const int64_t row = cell.row + 1 + tap - count;
      if (row < 0 && before.data == nullptr) continue;
      const Pack values = memory.load(row < 0 ? before : in,
                                      {row < 0 ? row + kBlockRows : row, cell.col, cell.count});
      for (int i = 0; i < kPack; ++i) {
        if (i >= cell.count) continue;
        sum.lane[i] += memory.load(taps, {cell.col + i, tap, 1}).lane[0] * values.lane[i];
      }
    }
    for (float& value : sum.lane) value = activate(activation, value);
    memory.store(out, cell, sum);
  }
};

// A row of the grid is one column of one head's state, and the grid has one column. So a thread
// walks through the tokens with its part of the state in registers.
struct Recur {
  static constexpr int kMostPacks = kMaxRecurrentKeyDim / kPack;
  Grid grid;
  Recurrence recurrence;
  Matrix out;

  ROPESEARCH_KERNEL static View floats(const Matrix& matrix) {
    return {matrix.data, Dtype::f32, matrix.cols};
  }

  template <class Memory>
  ROPESEARCH_KERNEL static float element(Memory& memory, const Matrix& of, int64_t row,
                                         int64_t col) {
    return memory.load(floats(of), {row, col, 1}).lane[0];
  }

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const int64_t col = cell.row;
    const int64_t head = col / (out.cols / recurrence.heads);
    const Grid key{1, recurrence.keys.cols / recurrence.key_heads};
    const int64_t key_col = head / (recurrence.heads / recurrence.key_heads) * key.cols;
    const View stored{reinterpret_cast<std::byte*>(recurrence.state), Dtype::f32,
                      key.packs() * kPack};
    const auto part = [&](const Matrix& of, int64_t row, int pack) {
      const Cell at = key.cell(row, pack);
      return memory.load(floats(of), {row, key_col + at.col, at.count});
    };
    const bool gated = recurrence.steps.data != nullptr;
    const float rate = memory.get(recurrence.rates + head);

    Pack state[kMostPacks];
    ROPESEARCH_UNROLL
    for (int p = 0; p < kMostPacks; ++p) {
      state[p] =
          recurrence.fresh || p >= key.packs() ? Pack{} : memory.load(stored, key.cell(col, p));
    }
    for (int64_t row = 0; row < out.rows; ++row) {
      const float step = gated ? softplus(element(memory, recurrence.steps, row, head)) : 1;
      const float decay = expf(-rate * step);
      float news = element(memory, recurrence.values, row, col);
      if (gated) {
        float known = 0;
        ROPESEARCH_UNROLL
        for (int p = 0; p < kMostPacks; ++p) {
          if (p >= key.packs()) continue;
          const Pack keys = part(recurrence.keys, row, p);
          for (int i = 0; i < kPack; ++i) known += keys.lane[i] * state[p].lane[i];
        }
        news = (news - decay * known) * sigmoid(element(memory, recurrence.strengths, row, head));
      }
      Pack sum{};
      ROPESEARCH_UNROLL
      for (int p = 0; p < kMostPacks; ++p) {
        if (p >= key.packs()) continue;
        const Pack keys = part(recurrence.keys, row, p);
        const Pack queries = part(recurrence.queries, row, p);
        for (int i = 0; i < kPack; ++i) {
          state[p].lane[i] = state[p].lane[i] * decay + keys.lane[i] * news;
          sum.lane[0] += queries.lane[i] * state[p].lane[i];
        }
      }
      memory.store(floats(out), {row, col, 1}, sum);
    }
    ROPESEARCH_UNROLL
    for (int p = 0; p < kMostPacks; ++p) {
      if (p < key.packs()) memory.store(stored, key.cell(col, p), state[p]);
    }
  }
};

}  // namespace ropesearch::cuda
