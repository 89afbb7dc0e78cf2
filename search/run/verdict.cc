#include "search/run/verdict.h"

#include <boost/math/distributions/students_t.hpp>

namespace ropesearch {
namespace {

constexpr const char* kStage = "verdict";

std::vector<NamedScaling> contenders(const Winners& winners, const Extension& extension,
                                     const ScalingRule& shipped) {
  std::vector<NamedScaling> all = {{kSearched, winners.exportable.scaling}};
  if (winners.overall.scaling.start_tokens > 0) all.push_back({kOverall, winners.overall.scaling});
  for (const NamedScaling& form : closed_forms(extension)) {
    all.push_back({form.name, compose(extension.folded, form.scaling)});
  }
  const Scaling none = no_scaling(extension.rotary);
  const Scaling own = shipped(extension.target_length);
  if (own != none) all.push_back({"model", own});
  all.push_back({"none", none});
  return all;
}

}  // namespace

Difference paired_difference(std::span<const double> first, std::span<const double> second) {
  const auto count = static_cast<double>(first.size());
  double mean = 0;
  for (size_t i = 0; i < first.size(); ++i) mean += (first[i] - second[i]) / count;
  if (first.size() < 2) return {mean};
  double squares = 0;
  for (size_t i = 0; i < first.size(); ++i) squares += std::pow(first[i] - second[i] - mean, 2);
  const double reach = quantile(boost::math::students_t(count - 1), 0.975) *
                       std::sqrt(squares / (count - 1) / count);
  return {mean, mean - reach, mean + reach};
}

std::string_view judgement(const Difference& difference) {
  if (difference.high < 0) return "better";
  return difference.low > 0 ? "worse" : "no clear difference";
}

double verdict_passes(const Extension& extension) {
  // The two winners, the model as shipped and no scaling; and the short loss, three ways.
  return static_cast<double>(closed_forms(extension).size()) + 4 + 3 / extension.ratio();
}

Verdict judge(const Winners& winners, const PartWeights& weights, const Extension& extension,
              const ScalingRule& shipped, int64_t count, Samples& samples, Scheduler& scheduler) {
  const std::vector<NamedScaling> named = contenders(winners, extension, shipped);
  std::vector<Scaling> scalings(named.size());
  std::ranges::transform(named, scalings.begin(), &NamedScaling::scaling);
  const LossTable table = scheduler.score(kStage, scalings, samples.get(Pool::holdout, 0, count));

  Verdict verdict{.samples = count};
  std::vector<std::vector<double>> losses(table.size());
  for (size_t row = 0; row < table.size(); ++row) {
    for (const PartLosses& parts : table[row]) losses[row].push_back(weights(parts));
    const PartLosses parts = mean_of(table[row]);
    verdict.rows.push_back(
        {named[row].name, weights(parts), parts, paired_difference(losses[0], losses[row])});
  }

  const std::array ways = {shipped(extension.rotary.original_length), winners.short_scaling,
                           winners.exportable.scaling};
  const LossTable brief = scheduler.score(kStage, ways, samples.get(Pool::short_holdout, 0, count));
  verdict.short_original = mean_of(brief[0])[kText];
  verdict.short_with_short_factors = mean_of(brief[1])[kText];
  verdict.short_with_long_factors = mean_of(brief[2])[kText];
  return verdict;
}

}  // namespace ropesearch
