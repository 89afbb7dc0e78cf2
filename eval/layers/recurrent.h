// What the kinds of linear attention share: a state of fixed size, carried from chunk to chunk.
#pragma once

#include "eval/layers/sublayer.h"

namespace ropesearch {

// For an operation on all of a step's rows, which has `snapshots` to itself.
inline Branching branching_of(const LayerStep& step, float* snapshots) {
  const PassRows& rows = step.rows;
  if (step.first >= rows.context)
    return {.rows = rows.branches_from(step.first), .snapshots = snapshots};
  const auto points_until = [&](int64_t position) {
    return std::ranges::upper_bound(rows.points, position) - rows.points.begin();
  };
  return {
      {},       step.first, rows.device_points, points_until(step.first), points_until(step.end()),
      snapshots};
}

struct RecurrentHeads {
  RecurrentHeads(const RecurrentShape& shape, Allocator& allocator)
      : queries(allocator.floats(shape.key_width())),
        keys(allocator.floats(shape.key_width())),
        values(allocator.floats(shape.value_width())),
        result(allocator.floats(shape.value_width())),
        rates(allocator.layer.array<float>(shape.heads)),
        state_floats(Recurrence::state_floats(shape.heads, shape.key_dim, shape.value_dim)),
        state(allocator.layer.array<float>(state_floats)),
        snapshots(allocator.snapshots(state_floats)) {}

  Region kept(int64_t points) const { return {snapshots, points * state_floats}; }

  // Gives the rows that the step's `out` has.
  Matrix run(const LayerStep& step, Matrix steps = {}, Matrix strengths = {}) const {
    const RecurrentShape& shape = step.config.recurrent;
    step.device.recur({shape.heads, shape.key_heads, step.like_in(queries), step.like_in(keys),
                       step.like_in(values), steps, strengths, rates, state, step.first == 0,
                       branching_of(step, snapshots)},
                      step.like_in(result));
    return step.needed(step.like_in(result));
  }

  Matrix queries, keys, values, result;
  float* rates;
  int64_t state_floats;
  float* state;
  float* snapshots;
};

}  // namespace ropesearch
