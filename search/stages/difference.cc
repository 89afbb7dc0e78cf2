#include "search/stages/difference.h"

#include <boost/math/distributions/students_t.hpp>
#include <numbers>

namespace ropesearch {
namespace {

// Questions take turns at their places, so those that err together fall in the same eighth.
constexpr int64_t kEighths = 8;
static_assert(kQuestionPlaces % kEighths == 0 && kProfileBins % kEighths == 0);

// Their mean is the sample's loss.
std::vector<double> by_eighths(const Sample& sample, const PassResult& result,
                               const PartWeights& weights) {
  const auto weight_of = [&](Part part) {
    return weights.weights[part] / std::max(static_cast<double>(sample.scored_tokens(part)), 1.0);
  };
  std::vector<double> losses(kEighths);
  for (size_t i = 0; i < sample.kinds.size(); ++i)
    losses[i % kEighths] += kEighths * weight_of(kNeedle) * result.branches.at(i).loss;
  const std::array samples = {&sample};
  const std::vector<double> bands = mean_profile(samples, {&result, 1});
  const double on_text = weights.weights[kText] + weights.weights[kShortText];
  for (int64_t band = 0; band < kProfileBins; ++band) {
    if (!std::isnan(bands[band]))
      losses[band % kEighths] += on_text * bands[band] * kEighths / kProfileBins;
  }
  double shift = weights(sample.losses(result));
  for (const double loss : losses) shift -= loss / kEighths;
  for (double& loss : losses) loss += shift;
  return losses;
}

}  // namespace

Difference paired_difference(std::span<const double> first, std::span<const double> second,
                             const Units& units) {
  const auto contexts = static_cast<double>(first.size());
  double mean = 0;
  for (size_t i = 0; i < first.size(); ++i) mean += (first[i] - second[i]) / contexts;
  if (units.count < 2) return {mean};
  std::vector<double> residuals(units.count);
  for (size_t i = 0; i < first.size(); ++i)
    residuals[units.of_context[i]] += first[i] - second[i] - mean;
  double squares = 0;
  for (const double residual : residuals) squares += residual * residual;
  const auto count = static_cast<double>(units.count);
  const double of_document = units.by_document ? 0 : count;
  const double reach = quantile(boost::math::students_t(count - 1), 0.975) *
                       std::sqrt(squares * count / (count - 1) * (1 + of_document)) / contexts;
  return {mean, mean - reach, mean + reach};
}

Difference difference_within(const Sample& sample, const PassResult& first,
                             const PassResult& second, const PartWeights& weights) {
  const Difference within =
      paired_difference(by_eighths(sample, first, weights), by_eighths(sample, second, weights),
                        independent_units(kEighths));
  const double reach = std::numbers::sqrt2 * (within.high - within.mean);
  return {within.mean, within.mean - reach, within.mean + reach};
}

}  // namespace ropesearch
