// Whether a model would rather repeat a text than continue it.
#pragma once

#include <span>

#include "kernels/tensor.h"

namespace ropesearch {

inline constexpr int64_t kRepeatedTokens = 4;

// The share of first choices that are wrong, and that would make a run of kRepeatedTokens which
// the text has had before. choices[i] stands in for text[i + 1].
double repeated_share(std::span<const Token> text, std::span<const Token> choices);

}  // namespace ropesearch
