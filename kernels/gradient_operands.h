// What the operations of the backward pass take. `d_x` is the gradient of the objective for `x`.
#pragma once

#include "kernels/operands.h"

namespace ropesearch {

// The gradient of a layer's input is that of its output, through this.
inline Linear back_through(const Linear& linear) { return {linear.weight, {}, !linear.transposed}; }

// One call of `attend` on branches, backwards.
struct AttentionGradients {
  Matrix queries, keys, values, attended, log_sums;  // As `attend` had them, or wrote them.
  Matrix d_attended;                                 // An operand.
  // The rest are f32, and are added to.
  Matrix d_queries;
  Matrix d_keys, d_values;  // Of the branches' rows alone, which are the last of `keys`.
  // If given: d_queries again, with each key's term times the query's time less the key's. A rotary
  // frequency acts through those differences alone. Taking them term by term leaves nothing that
  // grows with position to cancel, and the context's keys need no gradient of their own.
  Matrix moments;
  const float* times = nullptr;  // One for each key, on to a whole block, in the backend's memory.
};

// Whole rows of logits, and what is wanted of them. Each array has an entry for each row, in the
// backend's memory.
struct Classification {
  Matrix logits;     // f32, before the cap. It is overwritten.
  Matrix reference;  // The same, if a divergence is wanted.
  float cap = 0;     // As in Head.
  const Token* targets = nullptr;
  float* nll = nullptr;  // This and `choices` are as `cross_entropy` gives them.
  float* choices = nullptr;
  float* divergences = nullptr;  // KL(reference || logits), or zero without a reference.
  // If given, an operand for the gradient of the weighted sum of those two. It may be `logits`.
  Matrix d_logits;
  const float* loss_weights = nullptr;
  const float* divergence_weights = nullptr;
};

}  // namespace ropesearch
