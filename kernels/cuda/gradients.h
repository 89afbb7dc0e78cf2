// The kernels of the backward pass.
#pragma once

#include "kernels/cuda/maps.h"
#include "kernels/cuda/reductions.h"

namespace ropesearch::cuda {

// Of a soft cap, from what it gave.
ROPESEARCH_KERNEL float cap_slope(float cap, float capped) {
  return cap > 0 ? 1 - (capped / cap) * (capped / cap) : 1;
}

ROPESEARCH_KERNEL float activation_slope(Activation activation, float x) {
  if (activation == Activation::identity) return 1;
  if (activation == Activation::clamped) {
    const float open = sigmoid(kClampedSlope * x);
    return x > kClampLimit ? 0 : open + kClampedSlope * x * open * (1 - open);
  }
  if (activation == Activation::gelu)
    return erfcf(-0.70710678F * x) / 2 + 0.39894228F * x * expf(-x * x / 2);
  // The others are sigmoid(u), alone or times x.
  const bool bent = activation == Activation::tanh_gelu;
  const float open = sigmoid(bent ? 1.59576912F * x * (1 + 0.044715F * x * x) : x);
  const float slope = open * (1 - open) * (bent ? 1.59576912F * (1 + 0.134145F * x * x) : 1);
  return activation == Activation::sigmoid ? slope : open + x * slope;
}

struct GateBackward {
  Grid grid;
  View d_out;
  Activation activation;
  View gates;
  View ups;  // Null if there are none.

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    const bool gated = ups.data != nullptr;
    const Pack slopes = memory.load(d_out, cell);
    Pack gate = memory.load(gates, cell);
    Pack up = gated ? memory.load(ups, cell) : Pack{};
    for (int i = 0; i < kPack; ++i) {
      const float x = gate.lane[i];
      gate.lane[i] = slopes.lane[i] * activation_slope(activation, x) *
                     (gated ? multiplicand(activation, up.lane[i]) : 1);
      up.lane[i] =
          is_clamped(activation, up.lane[i]) ? 0 : slopes.lane[i] * activate(activation, x);
    }
    memory.store(gates, cell, gate);
    if (gated) memory.store(ups, cell, up);
  }
};

// `in` starts at its first column.
struct AddHeads {
  Grid grid;
  int64_t heads;
  View in;
  int64_t in_stride;
  View out;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    Pack sum = memory.load(out, cell);
    for (int64_t head = 0; head < heads; ++head) {
      const Pack values = memory.load(in, {cell.row, head * in_stride + cell.col, cell.count});
      for (int i = 0; i < kPack; ++i) sum.lane[i] += values.lane[i];
    }
    memory.store(out, cell, sum);
  }
};

// Moments of a norm's input, with those of its gradient beside them.
struct JointMoments {
  Moments x;
  float slope_centre = 0;
  float products = 0;  // About the two centres.
};

ROPESEARCH_KERNEL JointMoments merge(JointMoments a, JointMoments b) {
  if (b.x.count == 0) return a;
  const float gap = b.slope_centre - a.slope_centre;
  const float share = b.x.count / (a.x.count + b.x.count);
  return {merge(a.x, b.x), a.slope_centre + gap * share,
          a.products + b.products + gap * (b.x.centre - a.x.centre) * a.x.count * share};
}

struct NormaliseBackward {
  using Total = JointMoments;
  struct Finished {
    float centre;
    float slope_centre;
    float scale;
    float along;  // How much of the centred input the gradient loses.
  };
  Grid grid;
  Normalise forward;  // Its `out` takes the input's gradient.
  View d_out;

  template <class Memory>
  ROPESEARCH_KERNEL Pack slopes(Memory& memory, Cell cell) const {
    Pack values = memory.load(d_out, cell);
    const Pack gains = memory.load(forward.gain, cell);
    for (int i = 0; i < kPack; ++i) values.lane[i] *= gains.lane[i] + forward.gain_offset;
    return values;
  }

  template <class Memory>
  ROPESEARCH_KERNEL Total fold(Memory& memory, Cell cell) const {
    Total total{forward.fold(memory, cell), 0, 0};
    const Pack xs = memory.load(forward.in, cell);
    const Pack values = slopes(memory, cell);
    for (int i = 0; i < kPack; ++i) {
      if (forward.centred) total.slope_centre += values.lane[i] / total.x.count;
      total.products += values.lane[i] * (xs.lane[i] - total.x.centre);
    }
    return total;
  }

  template <class Memory>
  ROPESEARCH_KERNEL Finished finish(Memory& memory, int64_t row, Total total) const {
    const float scale = forward.finish(memory, row, total.x).scale;
    return {total.x.centre, total.slope_centre, scale,
            total.products / total.x.count * scale * scale};
  }

  template <class Memory>
  ROPESEARCH_KERNEL void rewrite(Memory& memory, Cell cell, Finished row) const {
    const Pack xs = memory.load(forward.in, cell);
    Pack values = slopes(memory, cell);
    for (int i = 0; i < kPack; ++i) {
      values.lane[i] =
          (values.lane[i] - row.slope_centre - (xs.lane[i] - row.centre) * row.along) * row.scale;
    }
    memory.store(forward.out, cell, values);
  }
};

struct Sum {
  float value = 0;
};

ROPESEARCH_KERNEL Sum merge(Sum a, Sum b) { return {a.value + b.value}; }

struct RowProducts {
  using Total = Sum;
  Grid grid;
  View a;
  View b;
  float* sums;

  template <class Memory>
  ROPESEARCH_KERNEL Total fold(Memory& memory, Cell cell) const {
    const Pack left = memory.load(a, cell);
    const Pack right = memory.load(b, cell);
    Total total;
    for (int i = 0; i < kPack; ++i) total.value += left.lane[i] * right.lane[i];
    return total;
  }

  template <class Memory>
  ROPESEARCH_KERNEL void finish(Memory& memory, int64_t row, Total total) const {
    memory.put(sums + row, total.value);
  }
};

struct PackSum {
  Pack values{};
};

ROPESEARCH_KERNEL PackSum merge(PackSum a, const PackSum& b) {
  for (int i = 0; i < kPack; ++i) a.values.lane[i] += b.values.lane[i];
  return a;
}

// The grid is the matrices' packs of columns by their rows.
struct ColumnProducts {
  using Total = PackSum;
  Grid grid;
  Grid matrix;
  View a;
  View b;
  View sums;

  template <class Memory>
  ROPESEARCH_KERNEL Total fold(Memory& memory, Cell cell) const {
    Total total;
    for (int64_t row = cell.col; row < cell.col + cell.count; ++row) {
      const Pack left = memory.load(a, matrix.cell(row, cell.row));
      const Pack right = memory.load(b, matrix.cell(row, cell.row));
      for (int i = 0; i < kPack; ++i) total.values.lane[i] += left.lane[i] * right.lane[i];
    }
    return total;
  }

  template <class Memory>
  ROPESEARCH_KERNEL void finish(Memory& memory, int64_t pack, const Total& total) const {
    memory.store(sums, matrix.cell(0, pack), total.values);
  }
};

// Ends a running softmax.
struct LogSums {
  Grid grid;  // One row.
  const float* maxima;
  const float* sums;
  float* log_sums;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    for (int64_t i = cell.col; i < cell.col + cell.count; ++i)
      memory.put(log_sums + i, memory.get(maxima + i) + logf(memory.get(sums + i)));
  }
};

// One tile of attention's softmax, backwards. The grid is (query, head) by keys.
struct ScoreGradients {
  Grid grid;
  View scores;  // Already capped.
  float cap;
  View d_weights;
  int64_t heads;
  TileMask mask;
  const float* log_sums;
  const float* means;  // Of `d_weights` under the weights, over all keys.
  const float* times;  // As in AttentionGradients.
  View d_scores;
  View weights;  // This and the next may be null.
  View moments;

  template <class Memory>
  ROPESEARCH_KERNEL void apply(Memory& memory, Cell cell) const {
    Pack values = mask.hide(memory, heads, cell, memory.load(scores, cell));
    Pack slopes = memory.load(d_weights, cell);
    const float log_sum = memory.get(log_sums + cell.row);
    const float mean = memory.get(means + cell.row);
    for (int i = 0; i < kPack; ++i) {
      const float bend = cap_slope(cap, fmaxf(values.lane[i], -cap));
      values.lane[i] = expf(values.lane[i] - log_sum);
      slopes.lane[i] = values.lane[i] * (slopes.lane[i] - mean) * bend;
    }
    memory.store(d_scores, cell, slopes);
    if (weights.data != nullptr) memory.store(weights, cell, values);
    if (moments.data == nullptr) return;
    const float now = memory.get(times + mask.first_query + cell.row / heads);
    for (int i = 0; i < kPack; ++i) {
      if (i < cell.count) slopes.lane[i] *= now - memory.get(times + mask.first_key + cell.col + i);
    }
    memory.store(moments, cell, slopes);
  }
};

struct TwoSoftmaxes {
  SumOfExponentials own;
  SumOfExponentials reference;
  float gaps = 0;  // The reference's logits less the own, weighted as in `reference.sum`.
  Largest largest;
};

ROPESEARCH_KERNEL TwoSoftmaxes merge(const TwoSoftmaxes& a, const TwoSoftmaxes& b) {
  const SumOfExponentials reference = merge(a.reference, b.reference);
  return {merge(a.own, b.own), reference,
          a.gaps * expf(a.reference.max - reference.shift()) +
              b.gaps * expf(b.reference.max - reference.shift()),
          merge(a.largest, b.largest)};
}

// As Classification, with the logits already capped.
struct Classify {
  using Total = TwoSoftmaxes;
  struct Finished {
    float max;
    float reference_max;
    float on_own;  // These multiply each exp(logit - max).
    float on_reference;
    float on_target;
  };
  Grid grid;
  View logits;
  View reference;  // This and `d_logits` may be null.
  float cap;
  const Token* targets;
  float* nll;
  float* choices;
  float* divergences;
  View d_logits;
  const float* loss_weights;
  const float* divergence_weights;

  template <class Memory>
  ROPESEARCH_KERNEL Total fold(Memory& memory, Cell cell) const {
    Pack own = memory.load(logits, cell);
    Pack theirs = reference.data == nullptr ? own : memory.load(reference, cell);
    Pack gaps{};
    Total total;
    for (int i = 0; i < kPack; ++i) {
      gaps.lane[i] = theirs.lane[i] - own.lane[i];
      if (i >= cell.count) own.lane[i] = theirs.lane[i] = -INFINITY;
      total.largest = merge(total.largest, {own.lane[i], static_cast<float>(cell.col + i)});
    }
    total.own = SumOfExponentials::of(own);
    total.reference = SumOfExponentials::of(theirs);
    for (int i = 0; i < kPack; ++i)
      total.gaps += gaps.lane[i] * expf(theirs.lane[i] - total.reference.shift());
    return total;
  }

  template <class Memory>
  ROPESEARCH_KERNEL Finished finish(Memory& memory, int64_t row, const Total& total) const {
    const SumOfExponentials own = total.own;
    const SumOfExponentials theirs = total.reference;
    const float logit = memory.load(logits, {row, memory.get(targets + row), 1}).lane[0];
    memory.put(nll + row, own.max - logit + logf(own.sum));
    memory.put(choices + row, total.largest.col);
    memory.put(divergences + row,
               total.gaps / theirs.sum + (own.max - theirs.max) + logf(own.sum / theirs.sum));
    if (d_logits.data == nullptr) return {};
    const float on_loss = memory.get(loss_weights + row);
    const float on_gap = reference.data == nullptr ? 0 : memory.get(divergence_weights + row);
    return {own.max, theirs.max, (on_loss + on_gap) / own.sum, on_gap / theirs.sum, on_loss};
  }

  template <class Memory>
  ROPESEARCH_KERNEL void rewrite(Memory& memory, Cell cell, Finished row) const {
    if (d_logits.data == nullptr) return;
    Pack values = memory.load(logits, cell);
    const Pack theirs = reference.data == nullptr ? values : memory.load(reference, cell);
    const int64_t target = memory.get(targets + cell.row) - cell.col;
    for (int i = 0; i < kPack; ++i) {
      const float slope = row.on_own * expf(values.lane[i] - row.max) -
                          row.on_reference * expf(theirs.lane[i] - row.reference_max) -
                          (i == target ? row.on_target : 0);
      values.lane[i] = slope * cap_slope(cap, values.lane[i]);
    }
    memory.store(d_logits, cell, values);
  }
};

}  // namespace ropesearch::cuda
