#include "search/stages/verdict.h"

#include <boost/math/distributions/students_t.hpp>

namespace ropesearch {
namespace {

constexpr const char* kStage = "verdict";
constexpr int64_t kMilestones = 4;
constexpr int64_t kTraceSamples = 4;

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

std::vector<Milestone> trace(const Result& result, const SampleList& samples,
                             Scheduler& scheduler) {
  std::vector<Milestone> milestones;
  std::vector<Scaling> scalings;
  for (int64_t i = 0; i < kMilestones; ++i) {
    const Step& step = result.history[i * std::ssize(result.history) / kMilestones];
    if (step.incumbent < 0 ||
        (!milestones.empty() && milestones.back().evaluations == step.evaluations))
      continue;
    milestones.push_back({step.evaluations});
    scalings.push_back(result.candidates[step.incumbent].scaling);
    scalings.back().start_tokens = 0;
  }
  const LossTable table = score(scheduler, kStage, scalings, samples);
  for (size_t i = 0; i < table.size(); ++i) milestones[i].loss = result.weights(mean_of(table[i]));
  return milestones;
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
  const double reach = quantile(boost::math::students_t(count - 1), 0.975) *
                       std::sqrt(squares * count / (count - 1)) / contexts;
  return {mean, mean - reach, mean + reach};
}

double verdict_passes(const Extension& extension, int64_t samples, BranchTokens branches) {
  // The two winners, the model as shipped and no scaling; and the short loss, three ways.
  const int64_t long_passes = samples * (std::ssize(closed_forms(extension)) + 4) +
                              kMilestones * std::min(samples, kTraceSamples);
  return static_cast<double>(long_passes) * branches.long_pass(extension) +
         static_cast<double>(3 * samples) / extension.ratio();
}

Verdict judge(const Result& result, const Winners& winners, const Extension& extension,
              const ScalingRule& shipped, int64_t count, Samples& samples, Scheduler& scheduler) {
  const PartWeights& weights = result.weights;
  const std::vector<NamedScaling> named = contenders(winners, extension, shipped);
  std::vector<Scaling> scalings(named.size());
  std::ranges::transform(named, scalings.begin(), &NamedScaling::scaling);
  const SampleList held_out = samples.get(Pool::holdout, 0, count);
  const ResultTable results = scheduler.run(kStage, scalings, inputs_of(held_out));
  const LossTable table = losses_of(results, held_out);

  const int64_t few = std::min(count, kTraceSamples);
  Verdict verdict{.samples = count,
                  .units = samples.holdout_units(count),
                  .trace_samples = few,
                  .milestones = trace(result, samples.get(Pool::holdout, 0, few), scheduler)};
  std::vector<std::vector<double>> losses(table.size());
  for (size_t row = 0; row < table.size(); ++row) {
    for (const PartLosses& parts : table[row]) losses[row].push_back(weights(parts));
    const PartLosses parts = mean_of(table[row]);
    verdict.rows.push_back({named[row].name, weights(parts), parts,
                            paired_difference(losses[0], losses[row], verdict.units),
                            mean_profile(held_out, results[row]),
                            weights(mean_of(std::span(table[row]).first(few)))});
  }

  const std::array ways = {shipped(extension.rotary.original_length), winners.short_scaling,
                           winners.exportable.scaling};
  const LossTable brief =
      score(scheduler, kStage, ways, samples.get(Pool::short_holdout, 0, count));
  verdict.short_original = mean_of(brief[0])[kText];
  verdict.short_with_short_factors = mean_of(brief[1])[kText];
  verdict.short_with_long_factors = mean_of(brief[2])[kText];
  return verdict;
}

}  // namespace ropesearch
