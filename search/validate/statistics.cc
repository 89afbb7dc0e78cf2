#include "search/validate/statistics.h"

#include <algorithm>
#include <boost/math/distributions/students_t.hpp>
#include <cmath>

namespace ropesearch {
namespace {

constexpr double kZ = 1.959964;

// For at least two units.
double effective_items(std::span<const Tally> units, const Tally& all) {
  const auto count = static_cast<double>(units.size());
  const auto items = static_cast<double>(all.items);
  const double share = all.accuracy();
  double variance = 0;
  for (const Tally& unit : units) {
    variance += std::pow((unit.accuracy() - share) * static_cast<double>(unit.items) / items, 2) *
                count / (count - 1);
  }
  const double independent = variance > 0 ? std::min(share * (1 - share) / variance, items) : items;
  // A variance from few units is itself uncertain.
  const double widening = quantile(boost::math::students_t(count - 1), 0.975) / kZ;
  return std::max(independent / (widening * widening), 1.0);
}

}  // namespace

std::pair<double, double> accuracy_interval(std::span<const Tally> units) {
  Tally all;
  for (const Tally& unit : units) all.add(unit);
  const bool alone = units.size() == 1 || all.items == std::ssize(units);
  const double count = alone ? static_cast<double>(units.size()) : effective_items(units, all);
  const double share = all.accuracy();
  const double pull = kZ * kZ / count;
  const double centre = (share + pull / 2) / (1 + pull);
  const double reach = kZ * std::sqrt((share * (1 - share) + pull / 4) / count) / (1 + pull);
  return {std::max(centre - reach, 0.0), std::min(centre + reach, 1.0)};
}

double percentile(std::vector<double> values, double share) {
  std::ranges::sort(values);
  const auto rank = static_cast<size_t>(std::ceil(share * static_cast<double>(values.size())));
  return values[std::clamp<size_t>(rank, 1, values.size()) - 1];
}

}  // namespace ropesearch
