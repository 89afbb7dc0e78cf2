#include "eval/rope/scaling.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ropesearch {
namespace {

constexpr double kTurn = 2 * std::numbers::pi;

// YaRN leaves pairs below `low` alone and interpolates those above `high`.
struct Band {
  double low;
  double high;
};

Band yarn_band(const Rotary& rotary, const YarnOptions& options) {
  Band band{rotary.pair_with_turns(options.beta_fast), rotary.pair_with_turns(options.beta_slow)};
  if (options.truncate) band = {std::floor(band.low), std::ceil(band.high)};
  // Engines clamp to the rotated width, not to the number of pairs.
  band = {std::max(band.low, 0.0), std::min(band.high, static_cast<double>(2 * rotary.pairs - 1))};
  if (band.low == band.high) band.high += 0.001;
  return band;
}

// The factor of a frequency that is a blend of the original and the interpolated one.
double blend(double interpolated_share, double factor) {
  const double share = std::clamp(interpolated_share, 0.0, 1.0);
  return 1 / (1 - share + share / factor);
}

// `power` goes from 0 to 1 as `step` crosses the band's `width`.
Scaling over_yarn_band(const Rotary& rotary, double factor,
                       double (*power)(double step, double width)) {
  const Band band = yarn_band(rotary, {});
  const double width = std::max(band.high - band.low, 1.0);
  const auto at = [&](double pair) {
    return std::pow(factor, power(std::clamp(pair - band.low, 0.0, width), width));
  };
  return make_scaling(rotary, at, yarn_attention_factor(factor));
}

}  // namespace

double Rotary::frequency(int64_t pair) const {
  return std::pow(base, -static_cast<double>(pair) / static_cast<double>(pairs));
}

double Rotary::pair_with_turns(double turns) const {
  return static_cast<double>(pairs) *
         std::log(static_cast<double>(original_length) / (kTurn * turns)) / std::log(base);
}

Scaling make_scaling(const Rotary& rotary, const std::function<double(double)>& factor,
                     double attention_factor) {
  Scaling scaling{.attention_factor = static_cast<float>(attention_factor)};
  for (int64_t pair = 0; pair < rotary.pairs; ++pair) {
    scaling.factors.push_back(static_cast<float>(factor(static_cast<double>(pair))));
  }
  return scaling;
}

Scaling compose(const Scaling& first, Scaling second) {
  for (size_t i = 0; i < second.factors.size(); ++i) second.factors[i] *= first.factors.at(i);
  second.attention_factor *= first.attention_factor;
  second.softmax_factor *= first.softmax_factor;
  return second;
}

Scaling no_scaling(const Rotary& rotary) { return linear_scaling(rotary, 1); }

int64_t turning_pairs(const Scaling& scaling) {
  const auto is_still = [](float factor) { return factor > kStillFactor / 1e4F; };
  return std::max<int64_t>(
      std::ranges::find_if(scaling.factors, is_still) - scaling.factors.begin(), 1);
}

Scaling keeping_still(Scaling scaling, const Scaling& model) {
  for (int64_t pair = turning_pairs(model); pair < std::ssize(model.factors); ++pair)
    scaling.factors.at(pair) = std::max(scaling.factors.at(pair), kStillFactor);
  return scaling;
}

Scaling linear_scaling(const Rotary& rotary, double factor) {
  return make_scaling(rotary, [&](double) { return factor; });
}

Scaling ntk_scaling(const Rotary& rotary, double factor) {
  const auto last = static_cast<double>(std::max<int64_t>(rotary.pairs - 1, 1));
  return make_scaling(rotary, [&](double pair) { return std::pow(factor, pair / last); });
}

Scaling dynamic_ntk_scaling(const Rotary& rotary, double factor, int64_t length) {
  const double ratio = static_cast<double>(length) / static_cast<double>(rotary.original_length);
  return ntk_scaling(rotary, factor * std::max(ratio, 1.0) - (factor - 1));
}

Scaling base_scaling(const Rotary& rotary, double new_base) {
  return make_scaling(rotary, [&](double pair) {
    return std::pow(new_base / rotary.base, pair / static_cast<double>(rotary.pairs));
  });
}

Scaling llama3_scaling(const Rotary& rotary, double factor, double low_turns, double high_turns) {
  return make_scaling(rotary, [&](double pair) {
    const double turns = static_cast<double>(rotary.original_length) *
                         rotary.frequency(static_cast<int64_t>(pair)) / kTurn;
    return blend((high_turns - turns) / (high_turns - low_turns), factor);
  });
}

Scaling yarn_scaling(const Rotary& rotary, double factor, const YarnOptions& options) {
  const Band band = yarn_band(rotary, options);
  return make_scaling(
      rotary,
      [&](double pair) { return blend((pair - band.low) / (band.high - band.low), factor); },
      options.attention_factor.value_or(yarn_attention_factor(factor)));
}

double yarn_attention_factor(double factor, double mscale) {
  return 1 + 0.1 * mscale * std::log(std::max(factor, 1.0));
}

Scaling mrrope_scaling(const Rotary& rotary, double factor) {
  return over_yarn_band(rotary, factor, [](double step, double width) {
    return step * (step + 1) / (width * (width + 1));
  });
}

Scaling tailspline_scaling(const Rotary& rotary, double factor) {
  return over_yarn_band(rotary, factor, [](double step, double width) {
    return step * (3 * width * (width + 1) + 1 - step * step) /
           (width * (width + 1) * (2 * width + 1));
  });
}

double longrope_attention_factor(double factor, int64_t original_length) {
  if (factor <= 1) return 1;
  return std::sqrt(1 + std::log(factor) / std::log(static_cast<double>(original_length)));
}

}  // namespace ropesearch
