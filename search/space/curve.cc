#include "search/space/curve.h"

#include <algorithm>
#include <cmath>

namespace ropesearch {
namespace {

// Between YaRN's band (32 turns to 1) and llama3's (4 to 1), bent as MrRoPE is.
constexpr double kBeginTurns = 24;
constexpr double kEndTurns = 1.5;
constexpr double kStartBend = 1.5;
constexpr double kStartPlateau = 1.1;
// Steps, in the logarithm of each quantity. The attention factor's is a share of YaRN's excess.
constexpr CurvePoint kSteps = {0.5, 0.3, 0.3, 0.12, 0.2, 0.3};
constexpr double kNarrowestRamp = 0.1;
constexpr double kLeastAttentionFactor = 0.5;

double log_factor(const Extension& extension, const CurvePoint& steps, int64_t pair) {
  const double end = std::log(kEndTurns) + steps[kRampEnd];
  const double begin = std::max(std::log(kBeginTurns) + steps[kRampBegin], end + kNarrowestRamp);
  const double at = std::log(extension.turns(pair));
  const double last = std::log(extension.turns(turning_pairs(extension.folded) - 1));
  const double ramp = std::clamp((begin - at) / (begin - end), 0.0, 1.0);
  const double tail = std::max(end - std::max(at, last), 0.0) / std::max(end - last, 1.0);
  const double plateau = std::log(kStartPlateau * extension.ratio()) + steps[kPlateau];
  return std::pow(ramp, kStartBend * std::exp(steps[kBend])) * plateau + tail * steps[kTailSlope];
}

}  // namespace

Scaling curve_scaling(const Extension& extension, const CurvePoint& point) {
  CurvePoint steps{};
  for (size_t i = 0; i < steps.size(); ++i) steps[i] = point[i] * kSteps[i];
  const double ratio = extension.ratio();
  const auto factor = [&](double index) {
    const auto pair = static_cast<int64_t>(index);
    double value = std::exp(log_factor(extension, steps, pair));
    if (extension.init) {
      value *= extension.init->factors[pair] / std::exp(log_factor(extension, {}, pair));
    }
    return std::clamp(value, 1.0, 2 * ratio);
  };
  const double yarn = yarn_attention_factor(ratio);
  const double start = extension.init ? extension.init->attention_factor : yarn;
  return make_scaling(extension.rotary, factor,
                      std::max(start + (yarn - 1) * steps[kAttention], kLeastAttentionFactor));
}

}  // namespace ropesearch
