#include "search/stages/budget.h"

#include <algorithm>

#include "kernels/error.h"

namespace ropesearch {

double Budget::passes(const Extension& extension, BranchTokens branches) const {
  const int64_t short_tokens =
      short_passes * (extension.rotary.original_length + branches.at_short);
  return static_cast<double>(long_passes) * branches.long_pass(extension) +
         static_cast<double>(short_tokens) / static_cast<double>(extension.target_length);
}

Budget budget_for(const Settings& settings, int64_t evaluations) {
  // The winner, the winner with each count, and the algorithm's own incumbent.
  constexpr int64_t kStartTrials = std::ssize(kStartTokenCounts) + 2;
  constexpr int64_t kShortTrials = 6;
  const int64_t search_passes = evaluations * settings.samples;
  const int64_t samples = std::clamp<int64_t>(search_passes / 10, 4, 48);
  const int64_t few = ceil_div(samples, 4);
  const int64_t half = ceil_div(samples, 2);

  Budget budget{.evaluations = evaluations, .short_race = {{kShortTrials, few}, {2, samples}}};
  if (settings.algorithm->paper_evaluations) {
    budget.final_race = {{kMostFinalists, settings.samples}};
    budget.start_race = {{kStartTrials, settings.samples}};
  } else {
    budget.final_race = {{kMostFinalists, few}, {3, half}, {2, samples}};
    budget.start_race = {{kStartTrials - 1, ceil_div(samples, 8)}, {2, half}};
  }
  // The winner comes to the start tokens' race with its scores from the final one.
  budget.long_passes = search_passes + passes_in(budget.final_race) + passes_in(budget.start_race) -
                       budget.start_race.back().samples;
  budget.short_passes = passes_in(budget.short_race) +
                        (settings.objective == Objective::ppl ? 0 : kCalibrationSamples);
  return budget;
}

Budget plan_budget(const Settings& settings, const Limits& limits, const Extension& extension,
                   BranchTokens branches) {
  if (!limits.max_passes) {
    if (limits.max_evals) return budget_for(settings, *limits.max_evals);
    if (const auto paper = settings.algorithm->paper_evaluations)
      return budget_for(settings, *paper);
  }
  const int64_t passes = limits.max_passes.value_or(kDefaultPasses);
  const int64_t most =
      std::min(passes / settings.samples, limits.max_evals.value_or(kMostEvaluations));
  for (int64_t evaluations = most; evaluations > 0; --evaluations) {
    Budget budget = budget_for(settings, evaluations);
    if (budget.passes(extension, branches) <= static_cast<double>(passes)) return budget;
  }
  throw InputError("{} passes are too few: one candidate and the races take {}; raise --max-passes",
                   passes, std::ceil(budget_for(settings, 1).passes(extension, branches)));
}

}  // namespace ropesearch
