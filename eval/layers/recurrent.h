// What the kinds of linear attention share: a state of fixed size, carried from chunk to chunk.
#pragma once

#include "eval/layers/sublayer.h"

namespace ropesearch {

struct RecurrentHeads {
  RecurrentHeads(const RecurrentShape& shape, Room& room)
      : queries(room.floats(shape.key_width())),
        keys(room.floats(shape.key_width())),
        values(room.floats(shape.value_width())),
        result(room.floats(shape.value_width())),
        rates(room.layer.array<float>(shape.heads)),
        state(room.layer.array<float>(
            Recurrence::state_floats(shape.heads, shape.key_dim, shape.value_dim))) {}

  // Gives the rows that the step's `out` has.
  Matrix run(const LayerStep& step, Matrix steps = {}, Matrix strengths = {}) const {
    const RecurrentShape& shape = step.config.recurrent;
    step.device.recur({shape.heads, shape.key_heads, step.like_in(queries), step.like_in(keys),
                       step.like_in(values), steps, strengths, rates, state, step.first == 0},
                      step.like_in(result));
    return step.needed(step.like_in(result));
  }

  Matrix queries, keys, values, result;
  float* rates;
  float* state;
};

}  // namespace ropesearch
