#include "search/space/extension.h"

#include <fmt/format.h>

#include <algorithm>
#include <cmath>
#include <numbers>

#include "eval/rope/closed_forms.h"

namespace ropesearch {
namespace {

// The multiplier that goes `power` times as far from `folded` as `scaling` does, in log-factors.
Scaling raise(Scaling scaling, double power, const Scaling& folded) {
  for (size_t i = 0; i < scaling.factors.size(); ++i) {
    const double multiplier = double{scaling.factors[i]} / folded.factors[i];
    scaling.factors[i] = static_cast<float>(std::pow(multiplier, power));
  }
  scaling.attention_factor = static_cast<float>(
      std::pow(double{scaling.attention_factor} / folded.attention_factor, power));
  scaling.start_tokens = 0;
  scaling.softmax_factor = 1;
  return scaling;
}

}  // namespace

const Scaling& Extension::untouched() const {
  const auto own = std::ranges::find(windows, rotary.original_length, &EarlierWindow::length);
  return own == windows.end() ? folded : own->before;
}

double Extension::ratio() const {
  return static_cast<double>(target_length) / static_cast<double>(rotary.original_length);
}

double Extension::turns(int64_t pair) const {
  return static_cast<double>(rotary.original_length) * rotary.frequency(pair) /
         (2 * std::numbers::pi * folded.factors.at(pair));
}

int64_t Extension::critical_pair() const {
  int64_t pair = rotary.pairs;
  while (pair > 0 && turns(pair - 1) < 1) --pair;
  return pair;
}

Rotary Extension::unfolded() const { return ropesearch::unfolded(rotary, folded); }

Scaling Extension::candidate(const Scaling& multiplier) const {
  return restricted(compose(folded, multiplier), restriction, rotary, ratio());
}

std::vector<NamedScaling> closed_forms(const Extension& extension) {
  const Rotary& rotary = extension.rotary;
  const Scaling none = keeping_still(no_scaling(rotary), extension.folded);
  const std::string_view prefix = extension.folded == none ? "" : kOnTop;
  std::vector<NamedScaling> forms;
  for (const std::string_view name : kClosedForms) {
    const ScalingRule form = closed_form(name, extension.ratio(), rotary, extension.folded);
    forms.push_back({fmt::format("{}{}", prefix, name), form(extension.target_length)});
  }
  return forms;
}

std::optional<Scaling> stretch(const Scaling& earlier, int64_t earlier_length,
                               const Extension& extension) {
  const double earlier_ratio =
      static_cast<double>(earlier_length) / static_cast<double>(extension.rotary.original_length);
  if (earlier_ratio <= 1) return std::nullopt;
  return raise(earlier, std::log(extension.ratio()) / std::log(earlier_ratio), extension.folded);
}

std::vector<NamedScaling> short_scalings(const Scaling& winner, const Extension& extension) {
  std::vector<NamedScaling> scalings = {{"long factors", winner}};
  for (const double power : {0.75, 0.5, 0.25, 0.0}) {
    Scaling scaling = compose(extension.folded, raise(winner, power, extension.folded));
    scaling.attention_factor = winner.attention_factor;
    scalings.push_back({fmt::format("long factors to the power {}", power), std::move(scaling)});
  }
  return scalings;
}

Scaling between(const Scaling& from, const Scaling& to, double share, const Extension& extension) {
  const auto mix = [&](float one, float other) {
    return static_cast<float>(one * std::pow(double{other} / one, share));
  };
  Scaling mixed = from;
  std::ranges::transform(from.factors, to.factors, mixed.factors.begin(), mix);
  mixed.attention_factor = mix(from.attention_factor, to.attention_factor);
  if (!from.gains.empty()) {
    const HeadGains goal = with_gains(to, extension).gains;
    std::ranges::transform(from.gains.query, goal.query, mixed.gains.query.begin(), mix);
    std::ranges::transform(from.gains.output, goal.output, mixed.gains.output.begin(), mix);
  }
  return restricted(std::move(mixed), extension.restriction, extension.rotary, extension.ratio());
}

Scaling with_gains(Scaling scaling, const Extension& extension) {
  const std::vector<float> ones(extension.heads * extension.gains.size(), 1);
  if (scaling.gains.empty()) scaling.gains = {ones, ones};
  return scaling;
}

}  // namespace ropesearch
