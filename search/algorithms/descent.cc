#include "search/algorithms/descent.h"

#include <algorithm>
#include <cmath>

namespace ropesearch {
namespace {

constexpr double kMeanDecay = 0.8;
constexpr double kSquareDecay = 0.99;
// The cost is in the loss's units. At the least it weighs what short text does in the mixed loss.
constexpr double kLeastMultiplier = 0.5;
constexpr double kFirstMultiplier = 6;
constexpr double kLargestMultiplier = 32;
// A step multiplies the multiplier by the cost's share of its limit, to this power.
constexpr double kMultiplierRate = 0.2;

}  // namespace

Descent::Descent(int64_t dimensions, int64_t steps)
    : steps_(steps), multiplier_(kFirstMultiplier), mean_(dimensions), mean_square_(dimensions) {}

double Descent::rate() const {
  return std::clamp(2 * (1 - static_cast<double>(taken_) / static_cast<double>(steps_)), 0.0, 1.0);
}

void Descent::step(const Slopes& slopes, std::span<const double> step_sizes,
                   std::span<double> point) {
  const auto finite = [](double value) { return std::isfinite(value); };
  if (!std::ranges::all_of(slopes.of_loss, finite) ||
      !std::ranges::all_of(slopes.of_cost, finite) || !finite(slopes.cost + slopes.allowed))
    return;
  const double rate = this->rate();
  const auto taken = static_cast<double>(taken_++);
  mean_cost_ = std::lerp(slopes.cost, mean_cost_, kMeanDecay);
  mean_allowed_ = std::lerp(slopes.allowed, mean_allowed_, kMeanDecay);
  const double share = std::clamp(mean_cost_ / std::max(mean_allowed_, 1e-12), 0.5, 2.0);
  // The multiplier follows slowly, so the share also acts at once.
  multiplier_ = std::clamp(multiplier_ * std::pow(share, kMultiplierRate * rate), kLeastMultiplier,
                           kLargestMultiplier);
  const double weight = multiplier_ * share;
  const double mean_bias = 1 - std::pow(kMeanDecay, taken + 1);
  const double square_bias = 1 - std::pow(kSquareDecay, taken + 1);
  for (size_t i = 0; i < point.size(); ++i) {
    const double slope = slopes.of_loss[i] + weight * slopes.of_cost[i];
    mean_[i] = std::lerp(slope, mean_[i], kMeanDecay);
    mean_square_[i] = std::lerp(slope * slope, mean_square_[i], kSquareDecay);
    point[i] -= rate * step_sizes[i] * mean_[i] / mean_bias /
                (std::sqrt(mean_square_[i] / square_bias) + 1e-8);
  }
}

}  // namespace ropesearch
