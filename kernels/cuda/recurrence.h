// The kernels of linear attention.
#pragma once

#include "kernels/cuda/maps.h"

namespace ropesearch::cuda {

// What a convolution reads.
struct ConvolutionInputs {
  View before;  // Null at the start of a pass.
  View in;
  int64_t taps;
  Branching branching;

  // A row may be negative.
  template <class Memory>
  ROPESEARCH_KERNEL Pack load(Memory& memory, Cell cell) const {
    if (cell.row >= 0) return memory.load(in, cell);
    return before.data == nullptr
               ? Pack{}
               : memory.load(before, {cell.row + kBlockRows, cell.col, cell.count});
  }

  // A point has taps - 1 rows: its last input first.
  ROPESEARCH_KERNEL View snapshots() const {
    return {reinterpret_cast<std::byte*>(branching.snapshots), Dtype::f32, in.stride};
  }
};

struct Convolve {
  Grid grid;
  ConvolutionInputs inputs;
  View taps;
  Activation activation;
  View out;

  template <class Memory>
  ROPESEARCH_KERNEL Pack earlier(Memory& memory, Cell cell, int64_t back) const {
    if (const BranchRow* rows = inputs.branching.rows.device; rows != nullptr) {
      const BranchRow own = memory.get(rows + cell.row);
      const int64_t before_branch = back - (own.position - own.at);
      if (back > own.position) return {};
      if (before_branch > 0) {
        return memory.load(inputs.snapshots(), {own.point * (inputs.taps - 1) + before_branch - 1,
                                                cell.col, cell.count});
      }
    }
    return inputs.load(memory, {cell.row - back, cell.col, cell.count});
  }

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    Pack sum{};
    for (int64_t tap = 0; tap < inputs.taps; ++tap) {
      const Pack values = earlier(memory, cell, inputs.taps - 1 - tap);
      for (int i = 0; i < kPack; ++i) {
        if (i >= cell.count) continue;
        sum.lane[i] += memory.load(taps, {cell.col + i, tap, 1}).lane[0] * values.lane[i];
      }
    }
    for (float& value : sum.lane) value = activate(activation, value);
    memory.store(out, cell, sum);
  }
};

// The grid is the rows of the snapshots from the first point on.
struct SnapshotInputs {
  Grid grid;
  ConvolutionInputs inputs;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const Branching& branching = inputs.branching;
    const int64_t reach = inputs.taps - 1;
    const int64_t at = memory.get(branching.points + branching.first_point + cell.row / reach);
    const int64_t row = at - 1 - cell.row % reach - branching.first_position;
    memory.store(inputs.snapshots(),
                 {branching.first_point * reach + cell.row, cell.col, cell.count},
                 inputs.load(memory, {row, cell.col, cell.count}));
  }
};

// A row of the grid is one column of one head's state, and the grid has one column. So a thread
// walks through the tokens with its part of the state in registers.
struct Recur {
  static constexpr int kMostPacks = kMaxRecurrentKeyDim / kPack;
  Grid grid;
  Recurrence recurrence;
  int64_t state_floats;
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
    const Branching& branching = recurrence.branching;
    const auto part = [&](const Matrix& of, int64_t row, int pack) {
      const Cell at = key.cell(row, pack);
      return memory.load(floats(of), {row, key_col + at.col, at.count});
    };
    const bool gated = recurrence.steps.data != nullptr;
    const float rate = memory.get(recurrence.rates + head);

    Pack state[kMostPacks];
    // Null gives zeros.
    const auto load_state = [&](float* from) {
      const View stored{reinterpret_cast<std::byte*>(from), Dtype::f32, key.packs() * kPack};
      ROPESEARCH_UNROLL
      for (int p = 0; p < kMostPacks; ++p) {
        state[p] =
            from == nullptr || p >= key.packs() ? Pack{} : memory.load(stored, key.cell(col, p));
      }
    };
    const auto store_state = [&](float* to) {
      const View stored{reinterpret_cast<std::byte*>(to), Dtype::f32, key.packs() * kPack};
      ROPESEARCH_UNROLL
      for (int p = 0; p < kMostPacks; ++p) {
        if (p < key.packs()) memory.store(stored, key.cell(col, p), state[p]);
      }
    };

    load_state(recurrence.fresh ? nullptr : recurrence.state);
    int64_t point = branching.first_point;
    for (int64_t row = 0; row < out.rows; ++row) {
      if (branching.rows.device != nullptr) {
        const BranchRow own = memory.get(branching.rows.device + row);
        if (own.position == own.at)
          load_state(own.at == 0 ? nullptr : branching.snapshots + own.point * state_floats);
      }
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
      if (point < branching.end_point &&
          memory.get(branching.points + point) == branching.first_position + row + 1) {
        store_state(branching.snapshots + point++ * state_floats);
      }
    }
    store_state(recurrence.state);
  }
};

}  // namespace ropesearch::cuda
