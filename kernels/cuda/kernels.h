// Our own GPU kernels, as functors that compile for the host too.
//
// A kernel covers a grid of `rows` by `cols` in packs of up to kPack columns, and reaches memory
// only through `Memory`: 16-byte accesses on a GPU, checked ones on the tests' host device.
// There are two launchers:
// - A map has `apply(memory, cell)`, which runs once for each pack, in any order.
// - A reduction has `fold(memory, cell)` for each pack, whose results `merge` combines along the
//   row; `finish(memory, row, total)`, which one thread runs; and optionally
//   `rewrite(memory, cell, finished)` for each pack.
#pragma once

#include <cmath>
#include <variant>

#include "kernels/backend.h"

#ifdef __CUDACC__
#define ROPESEARCH_KERNEL __host__ __device__ __forceinline__
#else
#define ROPESEARCH_KERNEL inline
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

inline View view_of(const Matrix& matrix) { return {matrix.data, matrix.dtype, matrix.cols}; }

inline View view_of(const Weight& weight) {
  return {const_cast<std::byte*>(weight.data), weight.dtype, weight.rows == 1 ? 0 : weight.cols};
}

struct Embed {
  Grid grid;
  View table;
  float scale;
  const Token* tokens;
  View out;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const Cell source{memory.get(tokens + cell.row), cell.col, cell.count};
    Pack values = memory.load(table, source);
    for (float& value : values.lane) value *= scale;
    memory.store(out, cell, values);
  }
};

// The grid is positions by rotary pairs.
struct RotaryTable {
  Grid grid;
  RotaryAngles angles;
  View table;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const int64_t position = memory.get(angles.positions + cell.row);
    const double* frequencies = position < angles.start_tokens ? angles.unscaled : angles.scaled;
    Pack cosines{};
    Pack sines{};
    for (int i = 0; i < cell.count; ++i) {
      const double angle = static_cast<double>(position) * memory.get(frequencies + cell.col + i);
      cosines.lane[i] = static_cast<float>(cos(angle) * angles.attention_factor);
      sines.lane[i] = static_cast<float>(sin(angle) * angles.attention_factor);
    }
    memory.store(table, cell, cosines);
    memory.store(table, {cell.row, cell.col + grid.cols, cell.count}, sines);
  }
};

// The grid is (token, head) by rotary pairs, and a row of `x` is one head.
struct Rotate {
  Grid grid;
  int64_t heads;
  View table;
  View x;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const int64_t token = cell.row / heads;
    const Cell partner{cell.row, cell.col + grid.cols, cell.count};
    const Pack cosines = memory.load(table, {token, cell.col, cell.count});
    const Pack sines = memory.load(table, {token, partner.col, cell.count});
    Pack first = memory.load(x, cell);
    Pack second = memory.load(x, partner);
    for (int i = 0; i < kPack; ++i) {
      const float turned = first.lane[i] * cosines.lane[i] - second.lane[i] * sines.lane[i];
      second.lane[i] = second.lane[i] * cosines.lane[i] + first.lane[i] * sines.lane[i];
      first.lane[i] = turned;
    }
    memory.store(x, cell, first);
    memory.store(x, partner, second);
  }
};

// out = in, or out += in.
struct Copy {
  Grid grid;
  View in;
  bool add;
  View out;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    Pack sum = memory.load(in, cell);
    if (add) {
      const Pack old = memory.load(out, cell);
      for (int i = 0; i < kPack; ++i) sum.lane[i] += old.lane[i];
    }
    memory.store(out, cell, sum);
  }
};

ROPESEARCH_KERNEL float activate(Activation activation, float x) {
  if (activation == Activation::silu) return x / (1 + expf(-x));
  if (activation == Activation::gelu) return x * erfcf(-0.70710678F * x) / 2;
  return x * (1 + tanhf(0.79788456F * x * (1 + 0.044715F * x * x))) / 2;
}

// out *= activation(gate) if `gated`, and else out = activation(gate).
struct Gate {
  Grid grid;
  View gate;
  Activation activation;
  bool gated;
  View out;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    Pack product = memory.load(gate, cell);
    for (float& value : product.lane) value = activate(activation, value);
    if (gated) {
      const Pack up = memory.load(out, cell);
      for (int i = 0; i < kPack; ++i) product.lane[i] *= up.lane[i];
    }
    memory.store(out, cell, product);
  }
};

// x = cap * tanh(x / cap).
struct SoftCap {
  Grid grid;
  float cap;
  View x;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    Pack values = memory.load(x, cell);
    for (float& value : values.lane) value = cap * tanhf(value / cap);
    memory.store(x, cell, values);
  }
};

// Multiplies or divides each row by a number of its own.
struct ScaleRows {
  Grid grid;
  View in;
  const float* factors;
  bool divide;
  View out;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const float given = memory.get(factors + cell.row);
    const float factor = divide ? 1 / given : given;
    Pack values = memory.load(in, cell);
    for (float& value : values.lane) value *= factor;
    memory.store(out, cell, values);
  }
};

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

// One tile of attention's softmax. The grid is (query, head) by keys.
struct SoftmaxTile {
  using Total = SumOfExponentials;
  Grid grid;
  View scores;
  int64_t heads;
  int64_t diagonal;  // The column of the first query's own key. It may lie outside the tile.
  int64_t window;
  RunningSums running;
  float* carries;  // What the earlier tiles' weighted values must be multiplied by.
  View weights;    // exp(score - running maximum).

  template <class Memory>
  ROPESEARCH_KERNEL Pack masked(Memory& memory, Cell cell) const {
    Pack values = memory.load(scores, cell);
    const int64_t behind = diagonal + cell.row / heads - cell.col;
    for (int i = 0; i < kPack; ++i) {
      const bool seen = i < cell.count && i <= behind && (window == 0 || behind - i < window);
      if (!seen) values.lane[i] = -INFINITY;
    }
    return values;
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

using Kernel = std::variant<Embed, RotaryTable, Rotate, Copy, Gate, SoftCap, ScaleRows, Normalise,
                            SoftmaxTile, CrossEntropyTile, ChoiceTile>;

template <class K>
concept Reduction = requires {
  typename K::Total;
};

template <class K, class Memory>
concept Rewrites = requires(const K& kernel, Memory& memory) {
  kernel.rewrite(memory, Cell{}, kernel.finish(memory, 0, typename K::Total{}));
};

}  // namespace ropesearch::cuda
