// The kernels that work on each pack alone.
#pragma once

#include "kernels/cuda/grid.h"

namespace ropesearch::cuda {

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

// The same for pairs (2 i, 2 i + 1). The grid's columns are the rotated ones.
struct RotateAdjacent {
  Grid grid;
  int64_t heads;
  View table;
  View x;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const Cell pairs{cell.row / heads, cell.col / 2, cell.count / 2};
    const Pack cosines = memory.load(table, pairs);
    const Pack sines = memory.load(table, {pairs.row, pairs.col + grid.cols / 2, pairs.count});
    Pack values = memory.load(x, cell);
    for (int i = 0; i < kPack; i += 2) {
      const float first = values.lane[i];
      const float second = values.lane[i + 1];
      values.lane[i] = first * cosines.lane[i / 2] - second * sines.lane[i / 2];
      values.lane[i + 1] = second * cosines.lane[i / 2] + first * sines.lane[i / 2];
    }
    memory.store(x, cell, values);
  }
};

// The grid is (token, head) by columns. Each view starts at its first column.
struct CopyColumns {
  Grid grid;
  int64_t heads;
  View in;
  int64_t in_stride;
  View out;
  int64_t out_stride;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const int64_t token = cell.row / heads;
    const int64_t head = cell.row % heads;
    memory.store(out, {token, head * out_stride + cell.col, cell.count},
                 memory.load(in, {token, head * in_stride + cell.col, cell.count}));
  }
};

// out[i] = weight * in[rows[i]], or, if `scatter`, out[rows[i]] += weight * in[i].
struct MoveRows {
  Grid grid;
  View in;
  RowList list;
  bool scatter;
  View out;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const Cell listed{memory.get(list.rows + cell.row), cell.col, cell.count};
    const float weight = list.weights == nullptr ? 1 : memory.get(list.weights + cell.row);
    const Pack values = memory.load(in, scatter ? cell : listed);
    Pack sum = scatter ? memory.load(out, listed) : Pack{};
    for (int i = 0; i < kPack; ++i) sum.lane[i] += weight * values.lane[i];
    memory.store(out, scatter ? listed : cell, sum);
  }
};

struct Scale {
  Grid grid;
  float factor;
  View x;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    Pack values = memory.load(x, cell);
    for (float& value : values.lane) value *= factor;
    memory.store(x, cell, values);
  }
};

// The grid is (token, head) by a head's columns. The gains travel with the launch, since an upload
// would wait for the queue.
struct ScaleHeads {
  static constexpr int64_t kMostHeads = 32;
  Grid grid;
  int64_t heads;
  View x;
  float gains[kMostHeads];

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const int64_t head = cell.row % heads;
    const Cell at{cell.row / heads, head * grid.cols + cell.col, cell.count};
    Pack values = memory.load(x, at);
    for (float& value : values.lane) value *= gains[head];
    memory.store(x, at, values);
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
  if (activation == Activation::sigmoid) return sigmoid(x);
  if (activation == Activation::identity) return x;
  if (activation == Activation::clamped) {
    x = x > kClampLimit ? kClampLimit : x;
    return x * sigmoid(kClampedSlope * x);
  }
  return x * (1 + tanhf(0.79788456F * x * (1 + 0.044715F * x * x))) / 2;
}

ROPESEARCH_KERNEL bool is_clamped(Activation activation, float x) {
  return activation == Activation::clamped && fabsf(x) > kClampLimit;
}

// What an activation multiplies.
ROPESEARCH_KERNEL float multiplicand(Activation activation, float x) {
  if (activation != Activation::clamped) return x;
  return 1 + (is_clamped(activation, x) ? copysignf(kClampLimit, x) : x);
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
      for (int i = 0; i < kPack; ++i) product.lane[i] *= multiplicand(activation, up.lane[i]);
    }
    memory.store(out, cell, product);
  }
};

// x *= activation(gate), where the gate has one column.
struct GateRows {
  Grid grid;
  View gate;
  Activation activation;
  View x;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const float factor = activate(activation, memory.load(gate, {cell.row, 0, 1}).lane[0]);
    Pack values = memory.load(x, cell);
    for (float& value : values.lane) value = factor * multiplicand(activation, value);
    memory.store(x, cell, values);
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

// Adds each head's sink to its running softmax. The grid is (query, head) by one.
struct AddSinks {
  Grid grid;
  int64_t heads;
  View sinks;
  const float* maxima;
  float* sums;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const float sink = memory.load(sinks, {0, cell.row % heads, 1}).lane[0];
    memory.put(sums + cell.row,
               memory.get(sums + cell.row) + expf(sink - memory.get(maxima + cell.row)));
  }
};

// Turns fused attention's result into a running softmax that more keys can be added to. The grid is
// (query, head) by a value's columns.
struct ResumeSoftmax {
  Grid grid;
  int64_t heads;
  View attended;
  const float* log_sums;  // [head][query].
  View weighted_values;
  float* maxima;
  float* sums;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    memory.store(weighted_values, cell, memory.load(attended, cell));
    if (cell.col > 0) return;
    const int64_t queries = grid.rows / heads;
    memory.put(maxima + cell.row,
               memory.get(log_sums + cell.row % heads * queries + cell.row / heads));
    memory.put(sums + cell.row, 1.0F);
  }
};

}  // namespace ropesearch::cuda
