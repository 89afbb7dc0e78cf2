// A long sample as a model reads it without leaving its window.
#pragma once

#include "eval/tasks/sample.h"

namespace ropesearch {

// Successive windows share an eighth of their tokens, which only the first of the two scores.
inline constexpr int64_t kWindowOverlap = 8;

// Samples of at most `window` tokens, which together score each token and ask each fact of `sample`
// once. Each has its first `opening` and its last `closing` tokens, and asks at its own end. Empty
// if the window is too small for the facts.
std::vector<Sample> in_windows(const Sample& sample, int64_t window, int64_t opening,
                               int64_t closing);

}  // namespace ropesearch
