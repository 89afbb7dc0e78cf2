#include "search/space/restriction.h"

#include <algorithm>
#include <array>
#include <cmath>

namespace ropesearch {

std::string_view name_of(Restriction restriction) {
  constexpr std::array kNames = {"any vector", "a fixed attention factor", "YaRN's parameters",
                                 "YaRN's factor and original length"};
  return kNames.at(static_cast<size_t>(restriction));
}

YarnFit nearest_yarn(const Rotary& rotary, const Scaling& scaling) {
  constexpr int kStepsInOctave = 16;
  constexpr int kOctaves = 7;  // A shipped YaRN places its band far inside the window.
  const float factor = scaling.factors.back();
  YarnFit best;
  double least = INFINITY;
  // Outwards from the model's own length, which so wins among equals.
  for (int step = 0; step <= 2 * kOctaves * kStepsInOctave; ++step) {
    const int away = step % 2 == 0 ? step / 2 : -(step + 1) / 2;
    const double length = static_cast<double>(rotary.original_length) *
                          std::exp2(static_cast<double>(away) / kStepsInOctave);
    const Rotary moved{rotary.pairs, rotary.base, std::max<int64_t>(std::llround(length), 2)};
    Scaling yarn = yarn_scaling(moved, factor, {.attention_factor = scaling.attention_factor});
    yarn.start_tokens = scaling.start_tokens;
    yarn.softmax_factor = scaling.softmax_factor;
    // A band that runs past the last pair would not end at the factor.
    double distance = yarn.factors.back() == factor ? 0 : 1e9;
    for (size_t i = 0; i < yarn.factors.size(); ++i) {
      distance += std::pow(std::log(double{yarn.factors[i]} / scaling.factors[i]), 2);
    }
    if (distance < least) best = {factor, moved.original_length, std::move(yarn)};
    least = std::min(least, distance);
  }
  return best;
}

Scaling restricted(Scaling scaling, Restriction restriction, const Rotary& rotary, double ratio) {
  if (restriction == Restriction::plain_yarn) {
    scaling.attention_factor = static_cast<float>(yarn_attention_factor(scaling.factors.back()));
  }
  if (restriction == Restriction::yarn || restriction == Restriction::plain_yarn)
    return nearest_yarn(rotary, scaling).scaling;
  if (restriction == Restriction::implied_attention_factor) {
    scaling.attention_factor =
        static_cast<float>(longrope_attention_factor(ratio, rotary.original_length));
  }
  return scaling;
}

bool equivalent(const Scaling& one, const Scaling& other) {
  const auto close = [](float a, float b) { return std::abs(a - b) <= 1e-5F * a; };
  return one.start_tokens == other.start_tokens && one.dual_chunks == other.dual_chunks &&
         close(one.softmax_factor, other.softmax_factor) &&
         close(one.attention_factor, other.attention_factor) &&
         std::ranges::equal(one.factors, other.factors, close);
}

}  // namespace ropesearch
