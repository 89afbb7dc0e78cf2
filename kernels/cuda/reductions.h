// The kernels that sum along a row: norms and softmaxes.
#pragma once

#include "kernels/cuda/grid.h"

namespace ropesearch::cuda {

// Squares are taken about the centre, so that a large mean does not cancel them (Chan et al. 1979).
struct Moments {
  float count = 0;
  float centre = 0;
  float squares = 0;
};

ROPESEARCH_KERNEL Moments merge(Moments a, Moments b) {
  if (b.count == 0) return a;
  const float gap = b.centre - a.centre;
  const float share = b.count / (a.count + b.count);
  return {a.count + b.count, a.centre + gap * share,
          a.squares + b.squares + gap * gap * a.count * share};
}

// A row of the grid is one group of a Norm.
struct Normalise {
  using Total = Moments;
  struct Finished {
    float centre;
    float scale;
  };
  Grid grid;
  View in;
  View gain;
  View bias;  // Null if there is none.
  float epsilon;
  float gain_offset;
  bool centred;
  bool add;
  View out;

  template <class Memory>
  ROPESEARCH_KERNEL Total fold(Memory& memory, Cell cell) const {
    Total total{static_cast<float>(cell.count), 0, 0};
    const Pack values = memory.load(in, cell);
    if (centred) {
      for (const float value : values.lane) total.centre += value;
      total.centre /= total.count;
    }
    for (int i = 0; i < kPack; ++i) {
      const float gap = i < cell.count ? values.lane[i] - total.centre : 0;
      total.squares += gap * gap;
    }
    return total;
  }

  template <class Memory>
  ROPESEARCH_KERNEL Finished finish(Memory& /*memory*/, int64_t /*row*/, Total total) const {
    return {total.centre, 1 / sqrtf(total.squares / total.count + epsilon)};
  }

  template <class Memory>
  ROPESEARCH_KERNEL void rewrite(Memory& memory, Cell cell, Finished row) const {
    Pack values = memory.load(in, cell);
    const Pack gains = memory.load(gain, cell);
    const Pack biases = bias.data == nullptr ? Pack{} : memory.load(bias, cell);
    const Pack old = add ? memory.load(out, cell) : Pack{};
    for (int i = 0; i < kPack; ++i) {
      const float unit = (values.lane[i] - row.centre) * row.scale;
      values.lane[i] = unit * (gains.lane[i] + gain_offset) + biases.lane[i] + old.lane[i];
    }
    memory.store(out, cell, values);
  }
};

// The sum of exp(x), held as exp(max) * sum (Milakov and Gimelshein 2018, online softmax).
struct SumOfExponentials {
  float max = -INFINITY;
  float sum = 0;

  // Finite even while every x has been masked, where x - max would be NaN.
  ROPESEARCH_KERNEL float shift() const { return max == -INFINITY ? 0 : max; }

  ROPESEARCH_KERNEL static SumOfExponentials of(const Pack& values) {
    SumOfExponentials total;
    for (const float value : values.lane) total.max = fmaxf(total.max, value);
    for (const float value : values.lane) total.sum += expf(value - total.shift());
    return total;
  }
};

ROPESEARCH_KERNEL SumOfExponentials merge(SumOfExponentials a, SumOfExponentials b) {
  SumOfExponentials total{fmaxf(a.max, b.max), 0};
  total.sum = a.sum * expf(a.max - total.shift()) + b.sum * expf(b.max - total.shift());
  return total;
}

// Each row's SumOfExponentials over the tiles so far.
struct RunningSums {
  float* maxima;
  float* sums;
  bool first_tile;

  template <class Memory>
  ROPESEARCH_KERNEL SumOfExponentials get(Memory& memory, int64_t row) const {
    if (first_tile) return {};
    return {memory.get(maxima + row), memory.get(sums + row)};
  }

  template <class Memory>
  ROPESEARCH_KERNEL void put(Memory& memory, int64_t row, SumOfExponentials total) const {
    memory.put(maxima + row, total.max);
    memory.put(sums + row, total.sum);
  }
};

// Which of a tile's keys each of its queries sees.
struct TileMask {
  int64_t first_query;
  int64_t first_key;
  int64_t window;
  int64_t chunk;
  int reach;
  View chosen;                // Null, or from the first query and the sequence's first key on.
  const BranchRow* branches;  // Null, or from the first query on.

  // The cell is of a grid of (query, head) by keys.
  template <class Memory>
  ROPESEARCH_KERNEL Pack hide(Memory& memory, int64_t heads, Cell cell, Pack scores) const {
    const int64_t query = cell.row / heads;
    const int64_t key = first_key + cell.col;
    const SeenKeys visible =
        seen_keys(first_query + query, branch_row(memory, branches, query, first_query), window,
                  chunk, reach);
    const bool all = chosen.data == nullptr;
    const Pack marks = all ? Pack{} : memory.load(chosen, {query, key, cell.count});
    for (int i = 0; i < kPack; ++i) {
      const bool seen = i < cell.count && visible.has(key + i) && (all || marks.lane[i] > 0);
      if (!seen) scores.lane[i] = -INFINITY;
    }
    return scores;
  }
};

// One tile of attention's softmax. The grid is (query, head) by keys.
struct SoftmaxTile {
  using Total = SumOfExponentials;
  Grid grid;
  View scores;
  int64_t heads;
  TileMask mask;
  RunningSums running;
  float* carries;  // What the earlier tiles' weighted values must be multiplied by.
  View weights;    // exp(score - running maximum).

  template <class Memory>
  ROPESEARCH_KERNEL Pack masked(Memory& memory, Cell cell) const {
    return mask.hide(memory, heads, cell, memory.load(scores, cell));
  }

  template <class Memory>
  ROPESEARCH_KERNEL Total fold(Memory& memory, Cell cell) const {
    return Total::of(masked(memory, cell));
  }

  template <class Memory>
  ROPESEARCH_KERNEL float finish(Memory& memory, int64_t row, Total tile) const {
    const Total before = running.get(memory, row);
    const Total total = merge(before, tile);
    running.put(memory, row, total);
    memory.put(carries + row, expf(before.max - total.shift()));
    return total.shift();
  }

  template <class Memory>
  ROPESEARCH_KERNEL void rewrite(Memory& memory, Cell cell, float shift) const {
    Pack values = masked(memory, cell);
    for (float& value : values.lane) value = expf(value - shift);
    memory.store(weights, cell, values);
  }
};

// One tile of the vocabulary. Until the last tile, `nll` holds the target's logit.
struct CrossEntropyTile {
  using Total = SumOfExponentials;
  Grid grid;
  View logits;
  int64_t first_token;
  bool last_tile;
  const Token* targets;
  RunningSums running;
  float* nll;

  template <class Memory>
  ROPESEARCH_KERNEL Total fold(Memory& memory, Cell cell) const {
    Pack values = memory.load(logits, cell);
    for (int i = 0; i < kPack; ++i) {
      if (i >= cell.count) values.lane[i] = -INFINITY;
    }
    return Total::of(values);
  }

  template <class Memory>
  ROPESEARCH_KERNEL void finish(Memory& memory, int64_t row, Total tile) const {
    const Total total = merge(running.get(memory, row), tile);
    running.put(memory, row, total);
    const int64_t col = memory.get(targets + row) - first_token;
    if (col >= 0 && col < grid.cols) {
      memory.put(nll + row, memory.load(logits, {row, col, 1}).lane[0]);
    }
    if (last_tile) memory.put(nll + row, total.max - memory.get(nll + row) + logf(total.sum));
  }
};

struct Largest {
  float value = -INFINITY;
  float col = 0;
};

ROPESEARCH_KERNEL Largest merge(Largest a, Largest b) {
  return b.value > a.value || (b.value == a.value && b.col < a.col) ? b : a;
}

// The likeliest token so far. It must run before the same tile's CrossEntropyTile.
struct ChoiceTile {
  using Total = Largest;
  Grid grid;
  View logits;
  int64_t first_token;
  RunningSums running;
  float* choices;

  template <class Memory>
  ROPESEARCH_KERNEL Total fold(Memory& memory, Cell cell) const {
    const Pack values = memory.load(logits, cell);
    Total total;
    for (int i = 0; i < kPack; ++i) {
      if (i < cell.count) total = merge(total, {values.lane[i], static_cast<float>(cell.col + i)});
    }
    return total;
  }

  template <class Memory>
  ROPESEARCH_KERNEL void finish(Memory& memory, int64_t row, Total tile) const {
    if (running.first_tile || tile.value > running.get(memory, row).max) {
      memory.put(choices + row, static_cast<float>(first_token) + tile.col);
    }
  }
};

}  // namespace ropesearch::cuda
