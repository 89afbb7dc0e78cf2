// The kernels by which sparse attention chooses its keys.
#pragma once

#include "kernels/cuda/grid.h"

namespace ropesearch::cuda {

// The grid is queries by keys, and a row of `products` is one (query, head).
struct SumHeads {
  Grid grid;
  int64_t heads;
  View products;
  View weights;
  View scores;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    Pack sum{};
    for (int64_t head = 0; head < heads; ++head) {
      const float weight = memory.load(weights, {cell.row, head, 1}).lane[0];
      const Pack values = memory.load(products, {cell.row * heads + head, cell.col, cell.count});
      for (int i = 0; i < kPack; ++i) sum.lane[i] += weight * fmaxf(values.lane[i], 0);
    }
    memory.store(scores, cell, sum);
  }
};

struct Count {
  int32_t keys = 0;
};

ROPESEARCH_KERNEL Count merge(Count a, Count b) { return {a.keys + b.keys}; }

// A query's threshold is the largest rank that `kept` of its keys reach. Each launch settles one of
// its bits, from the highest down.
struct RaiseThreshold {
  using Total = Count;
  static constexpr int kHighestBit = 63;
  Grid grid;
  View scores;
  int64_t first_query;
  const BranchRow* branches;
  int64_t kept;
  int bit;
  uint64_t* thresholds;

  template <class Memory>
  ROPESEARCH_KERNEL uint64_t so_far(Memory& memory, int64_t row) const {
    return bit == kHighestBit ? 0 : memory.get(thresholds + row);
  }

  template <class Memory>
  ROPESEARCH_KERNEL Total fold(Memory& memory, Cell cell) const {
    const uint64_t tried = so_far(memory, cell.row) | uint64_t{1} << bit;
    const Pack values = memory.load(scores, cell);
    const SeenKeys seen =
        seen_keys(first_query + cell.row, branch_row(memory, branches, cell.row, first_query));
    Total total;
    for (int i = 0; i < kPack; ++i) {
      const int64_t key = cell.col + i;
      if (seen.has(key) && rank_of(values.lane[i], key) >= tried) ++total.keys;
    }
    return total;
  }

  template <class Memory>
  ROPESEARCH_KERNEL void finish(Memory& memory, int64_t row, Total total) const {
    memory.put(thresholds + row, so_far(memory, row) | uint64_t{total.keys >= kept} << bit);
  }
};

// Turns scores into ones and zeros.
struct MarkChosen {
  Grid grid;
  View scores;
  int64_t first_query;
  const BranchRow* branches;
  const uint64_t* thresholds;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const uint64_t threshold = memory.get(thresholds + cell.row);
    const SeenKeys seen =
        seen_keys(first_query + cell.row, branch_row(memory, branches, cell.row, first_query));
    Pack values = memory.load(scores, cell);
    for (int i = 0; i < kPack; ++i) {
      const int64_t key = cell.col + i;
      const bool chosen = seen.has(key) && rank_of(values.lane[i], key) >= threshold;
      values.lane[i] = chosen ? 1 : 0;
    }
    memory.store(scores, cell, values);
  }
};

}  // namespace ropesearch::cuda
