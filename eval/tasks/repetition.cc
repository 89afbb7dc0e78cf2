#include "eval/tasks/repetition.h"

#include <algorithm>
#include <array>
#include <set>

namespace ropesearch {

double repeated_share(std::span<const Token> text, std::span<const Token> choices) {
  std::set<std::array<Token, kRepeatedTokens>> earlier;
  double repeats = 0;
  for (int64_t next = kRepeatedTokens - 1; next <= std::ssize(choices); ++next) {
    std::array<Token, kRepeatedTokens> own{};
    std::ranges::copy(text.subspan(next + 1 - kRepeatedTokens, kRepeatedTokens), own.begin());
    auto chosen = own;
    chosen.back() = choices[next - 1];
    if (chosen != own && earlier.contains(chosen)) ++repeats;
    earlier.insert(own);
  }
  return repeats / static_cast<double>(choices.size());
}

}  // namespace ropesearch
