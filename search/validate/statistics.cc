#include "search/validate/statistics.h"

#include <algorithm>
#include <cmath>

namespace ropesearch {

std::pair<double, double> Tally::interval() const {
  constexpr double kZ = 1.959964;
  const auto count = static_cast<double>(items);
  const double pull = kZ * kZ / count;
  const double centre = (accuracy() + pull / 2) / (1 + pull);
  const double reach =
      kZ * std::sqrt((accuracy() * (1 - accuracy()) + pull / 4) / count) / (1 + pull);
  return {std::max(centre - reach, 0.0), std::min(centre + reach, 1.0)};
}

int64_t effective_length(const std::map<int64_t, Tally>& by_length, double short_score) {
  constexpr double kRounding = 1e-9;
  int64_t reached = 0;
  for (const auto& [length, tally] : by_length) {
    if (!(tally.accuracy() + kRounding >= kKeptShare * short_score)) break;
    reached = length;
  }
  return reached;
}

double percentile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const auto rank = static_cast<size_t>(std::ceil(share * static_cast<double>(values.size())));
  return values[std::clamp<size_t>(rank, 1, values.size()) - 1];
}

}  // namespace ropesearch
