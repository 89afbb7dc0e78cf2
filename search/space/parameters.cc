#include "search/space/parameters.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace ropesearch {
namespace {

// In logarithms. The attention factor sharpens every head at once, so it takes small ones.
constexpr double kFactorStep = 0.02;
constexpr double kAttentionStep = 0.004;
constexpr double kGainStep = 0.02;
constexpr double kOutputStep = 0.01;
constexpr double kShrinkage = 0.015;
// Fast pairs carry the order of neighbouring tokens, so a factor near 1 takes this share of a step.
constexpr double kLeastStepShare = 0.02;
constexpr double kLargestGain = 4;

}  // namespace

auto Parameters::values_of(auto& whole, const Parameter& parameter) {
  auto* list = &whole.attention_factor;
  if (parameter.kind == Kind::factor) list = whole.factors.data();
  if (parameter.kind == Kind::query_gain) list = whole.gains.query.data();
  if (parameter.kind == Kind::output_gain) list = whole.gains.output.data();
  return std::span(list + parameter.first, parameter.count);
}

Parameters::Parameters(const Extension& extension, Scaling start) : start_(std::move(start)) {
  const Scaling own = with_gains(extension.folded, extension);
  const auto add = [&](Parameter parameter, double least, double most) {
    parameter.offset =
        std::log(double{values_of(start_, parameter)[0]} / values_of(own, parameter)[0]);
    parameter.least = std::min(std::log(least), parameter.offset);
    parameter.most = std::max(std::log(most), parameter.offset);
    all_.push_back(parameter);
  };
  for (int64_t pair = 0; frees_factors(extension.restriction) && pair < extension.rotary.pairs;
       ++pair)
    add({Kind::factor, pair}, 1, 2 * extension.ratio());
  if (frees_attention_factor(extension.restriction)) add({Kind::attention_factor}, 0.5, 2);
  if (start_.gains.empty()) return;
  const int64_t heads = extension.heads;
  const auto add_gains = [&](Kind kind, int64_t layer, int64_t together) {
    for (int64_t head = 0; head < heads; head += together)
      add({kind, layer * heads + head, together}, 1 / kLargestGain, kLargestGain);
  };
  for (int64_t layer = 0; layer < std::ssize(extension.gains); ++layer) {
    const auto [query, output] = extension.gains[layer];
    if (query != QueryGains::none)
      add_gains(Kind::query_gain, layer, query == QueryGains::each_head ? 1 : heads);
    if (output) add_gains(Kind::output_gain, layer, 1);
  }
}

Scaling Parameters::scaling(std::span<const double> point) const {
  Scaling scaling = start_;
  for (size_t i = 0; i < all_.size(); ++i) {
    for (float& value : values_of(scaling, all_[i]))
      value = static_cast<float>(value * std::exp(point[i]));
  }
  return scaling;
}

std::vector<double> Parameters::project(const Gradient& gradient) const {
  std::vector<double> slopes(all_.size());
  std::ranges::transform(all_, slopes.begin(), [&](const Parameter& parameter) {
    const auto values = values_of(gradient, parameter);
    return std::accumulate(values.begin(), values.end(), 0.0);
  });
  return slopes;
}

std::vector<double> Parameters::steps(std::span<const double> point) const {
  std::vector<double> steps(all_.size(), kGainStep);
  for (size_t i = 0; i < all_.size(); ++i) {
    if (all_[i].kind == Kind::attention_factor) steps[i] = kAttentionStep;
    if (all_[i].kind == Kind::output_gain) steps[i] = kOutputStep;
    if (all_[i].kind == Kind::factor)
      steps[i] = kFactorStep * std::clamp(all_[i].offset + point[i], kLeastStepShare, 1.0);
  }
  return steps;
}

void Parameters::shrink_gains(double rate, std::span<double> point) const {
  for (size_t i = 0; i < all_.size(); ++i) {
    if (all_[i].kind >= Kind::query_gain)
      point[i] -= rate * kShrinkage * (all_[i].offset + point[i]);
  }
}

void Parameters::keep_within_bounds(std::span<double> point) const {
  for (size_t i = 0; i < all_.size(); ++i)
    point[i] = std::clamp(point[i], all_[i].least - all_[i].offset, all_[i].most - all_[i].offset);
}

}  // namespace ropesearch
