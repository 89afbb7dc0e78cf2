#include "search/space/yarn.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace ropesearch {
namespace {

// The closest of the YaRNs that it has been offered. The first wins among equals.
class Closest {
 public:
  Closest(const Rotary& rotary, const Scaling& wanted) : rotary_(rotary), wanted_(wanted) {}

  // True if it is the closest so far.
  bool offer(int64_t original_length, const YarnOptions& options) {
    const float factor = wanted_.factors.back();
    std::vector<float> factors =
        yarn_scaling({rotary_.pairs, rotary_.base, original_length}, factor, options).factors;
    // A band that runs past the last pair would not end at the factor.
    double distance = factors.back() == factor ? 0 : 1e9;
    for (size_t i = 0; i < factors.size(); ++i) {
      if (factors[i] != wanted_.factors[i])
        distance += std::pow(std::log(double{factors[i]} / wanted_.factors[i]), 2);
    }
    if (!best_.scaling.factors.empty() && !(distance < least_)) return false;
    least_ = distance;
    best_ = {factor, original_length, options, wanted_};
    best_.scaling.factors = std::move(factors);
    return true;
  }

  const YarnFit& best() const { return best_; }
  bool is_exact() const {
    return !best_.scaling.factors.empty() && equivalent(best_.scaling, wanted_);
  }

 private:
  const Rotary& rotary_;
  const Scaling& wanted_;
  YarnFit best_;
  double least_ = INFINITY;
};

// In pairs.
struct Band {
  double low = 0;
  double high = 0;
};

YarnOptions betas_for(const Rotary& rotary, Band band, bool truncate) {
  const auto turns = [&](double pair) {
    return static_cast<double>(rotary.original_length) / (2 * std::numbers::pi) *
           std::pow(rotary.base, -pair / static_cast<double>(rotary.pairs));
  };
  // Engines round outwards, each in its own precision.
  const double inset = truncate ? 0.25 : 0;
  return {turns(band.low + inset), turns(band.high - inset), truncate};
}

// The interpolated share of a frequency is a straight line across the band, so two pairs inside it
// give both ends. Empty if none is inside.
std::optional<Band> band_through(const std::vector<float>& factors) {
  const auto inside = [&](float factor) { return factor > 1 && factor < factors.back(); };
  const int64_t first = std::ranges::find_if(factors, inside) - factors.begin();
  if (first == std::ssize(factors)) return std::nullopt;
  const int64_t last = factors.rend() - std::find_if(factors.rbegin(), factors.rend(), inside) - 1;
  const auto share = [&](int64_t pair) {
    return (1 - 1 / double{factors[pair]}) / (1 - 1 / double{factors.back()});
  };
  const double width = first == last
                           ? 1 / std::max(share(first), 1 - share(first))
                           : static_cast<double>(last - first) / (share(last) - share(first));
  if (!(width > 0) || !std::isfinite(width)) return std::nullopt;
  const double low = static_cast<double>(first) - share(first) * width;
  return Band{low, low + width};
}

void offer_lengths(Closest& closest, const Rotary& rotary) {
  constexpr int kStepsInOctave = 16;
  constexpr int kOctaves = 7;  // A shipped YaRN places its band far inside the window.
  // Outwards from the model's own length, which so wins among equals.
  for (int step = 0; step <= 2 * kOctaves * kStepsInOctave; ++step) {
    const int away = step % 2 == 0 ? step / 2 : -(step + 1) / 2;
    const double length = static_cast<double>(rotary.original_length) *
                          std::exp2(static_cast<double>(away) / kStepsInOctave);
    closest.offer(std::max<int64_t>(std::llround(length), 2), {});
  }
}

void offer_bands(Closest& closest, const Rotary& rotary, const Scaling& wanted, bool whole_pairs) {
  constexpr int kHalvings = 6;
  const auto last = static_cast<double>(rotary.pairs - 1);
  Band best{0, last};
  const auto offer = [&](Band band, bool truncate) {
    band = {std::max(band.low, 0.0), std::min(band.high, last)};
    if (band.low >= band.high ||
        !closest.offer(rotary.original_length, betas_for(rotary, band, truncate)))
      return false;
    best = band;
    return true;
  };
  for (int64_t low = 0; low < rotary.pairs; ++low) {
    for (int64_t high = low + 1; high < rotary.pairs; ++high)
      offer({static_cast<double>(low), static_cast<double>(high)}, true);
  }
  if (whole_pairs || closest.is_exact()) return;
  for (int halving = 1; halving <= kHalvings; ++halving) {
    const double step = std::exp2(-halving);
    while (
        offer({best.low - step, best.high}, false) || offer({best.low + step, best.high}, false) ||
        offer({best.low, best.high - step}, false) || offer({best.low, best.high + step}, false)) {
    }
  }
  if (const std::optional<Band> band = band_through(wanted.factors)) offer(*band, false);
}

}  // namespace

YarnFit nearest_yarn(const Rotary& rotary, const Scaling& scaling, Restriction restriction,
                     int64_t length) {
  Closest closest(rotary, scaling);
  if (restriction == Restriction::usual_betas_yarn || restriction == Restriction::plain_yarn) {
    offer_lengths(closest, rotary);
    return closest.best();
  }
  const double least = std::ceil(static_cast<double>(length) / scaling.factors.back());
  const Rotary reaching{rotary.pairs, rotary.base, std::max<int64_t>(std::llround(least), 2)};
  // The usual betas make the plainer config. One pair has no band to place.
  closest.offer(reaching.original_length, {});
  if (closest.is_exact() || rotary.pairs == 1) return closest.best();
  Closest by_betas(rotary, scaling);
  offer_bands(by_betas, reaching, scaling, restriction == Restriction::truncated_yarn);
  return by_betas.best();
}

}  // namespace ropesearch
