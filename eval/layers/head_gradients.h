// Attention's heads backwards, and from them the gradient of every parameter of a scaling.
#pragma once

#include "eval/layers/sublayer.h"

namespace ropesearch {

// The matrices are f32, with a row for each of the branches'.
class HeadGradients {
 public:
  HeadGradients(const AttentionShape& shape, const HeadPairs& pairs, Allocator& allocator);

  // `d_attended` is for the gained output, and becomes that for the output before its gains.
  void begin(const BackwardStep& step, Matrix d_attended) const;
  // For `count` of the step's queries, from `row` on. `keys` and `values` are the whole histories.
  void add(const BackwardStep& step, const AttentionShape& shape, const KeyMask& mask, int64_t row,
           int64_t count, Matrix all_queries, Matrix all_keys, Matrix all_values,
           Matrix d_attended) const;
  // Adds to the step's sums. Afterwards `queries` is the gradient for them before their gains.
  void end(const BackwardStep& step, Matrix all_queries) const;

  Matrix queries, keys, values;

 private:
  HeadPairs pairs_;
  Matrix moments_;
};

}  // namespace ropesearch
