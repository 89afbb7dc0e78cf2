// The word that a user may have meant.
#pragma once

#include <algorithm>
#include <numeric>
#include <span>
#include <string_view>
#include <utility>
#include <vector>

namespace ropesearch {

// Levenshtein's.
inline size_t edit_distance(std::string_view first, std::string_view second) {
  std::vector<size_t> row(second.size() + 1);
  std::iota(row.begin(), row.end(), 0);
  for (const char letter : first) {
    size_t diagonal = row[0]++;
    for (size_t i = 1; i < row.size(); ++i) {
      const size_t replaced = diagonal + (letter == second[i - 1] ? 0 : 1);
      diagonal = std::exchange(row[i], std::min({replaced, row[i] + 1, row[i - 1] + 1}));
    }
  }
  return row.back();
}

// The first of those that are fewest edits away. `known` must not be empty.
inline std::string_view nearest(std::string_view word, std::span<const std::string_view> known) {
  constexpr size_t kLongestWord = 64;
  return std::ranges::min(known, {}, [&](std::string_view other) {
    return edit_distance(word.substr(0, kLongestWord), other);
  });
}

}  // namespace ropesearch
