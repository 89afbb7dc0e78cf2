#include "search/stages/budget.h"

#include <algorithm>

#include "kernels/error.h"

namespace ropesearch {
namespace {

// The winner's own, and those of short_scalings.
constexpr int64_t kShortTrials = 5;

double times(int64_t count, double cost) { return static_cast<double>(count) * cost; }

void plan_races(const Workload& work, Budget& budget) {
  const int64_t each = work.settings.samples;
  const int64_t scored = budget.evaluations * each;
  const int64_t samples = std::clamp<int64_t>(scored / 24 + 1, 1, 48);
  const int64_t few = ceil_div(samples, 3);
  budget.limit_samples = std::clamp<int64_t>(scored / 8, 1, 6);
  budget.short_race = {{kShortTrials, 1}, {2, budget.limit_samples}};
  if (work.method == Method::readjustment) {
    // Also the algorithm's two finalists, and the model's own short factors.
    budget.short_race = {{kShortTrials + 3, 2 * few}, {3, 4 * samples}};
  } else if (work.method == Method::paper) {
    budget.final_race = {{kMostFinalists, each}};
    // The winner, the winner with each count, and the algorithm's own incumbent.
    budget.start_race = {{std::ssize(kStartTokenCounts) + 2, each}};
  } else {
    budget.final_race = {{3, few}, {2, samples}};
    // On kept contexts, an estimate picks the one count that is raced.
    budget.start_race = {
        {keeps_contexts(work.method) ? 2 : std::ssize(kStartTokenCounts) + 1, few}};
  }
}

// The winner comes to each later race with its scores from the final one.
double cost_of_races(const Workload& work, const Budget& budget) {
  const int64_t winners = budget.gain_steps > 0 ? 2 : 1;
  const double brief = times(winners * passes_in(budget.short_race),
                             work.costs.pass(work.extension.rotary.original_length));
  if (work.method == Method::readjustment) return brief;
  const double raced = brief + times(passes_in(budget.final_race) + passes_in(budget.start_race) -
                                         budget.start_race.back().samples +
                                         (winners - 1) * budget.final_race.back().samples,
                                     work.long_pass());
  if (!has_limit(work.method)) return raced;
  // The model as it was, the closed form, one more finalist, and each winner with its retreats.
  const int64_t checked = 3 + winners * (1 + std::ssize(kRetreats));
  return raced + times(checked * budget.limit_samples, work.window_passes());
}

double cost_of_search(const Workload& work, const Budget& budget) {
  const Extension& extension = work.extension;
  const int64_t each = work.settings.samples;
  const int64_t scored = budget.evaluations * each;
  if (work.method == Method::paper) return times(scored, work.long_pass());
  if (work.method == Method::readjustment)
    return times(scored, work.costs.pass(extension.rotary.original_length));

  const BatchSize size(extension, work.questions);
  const auto on_long = [&](bool gradient) {
    return work.costs.kept_rows(extension.target_length - 1, size.long_rows(), gradient) +
           work.costs.sweeps(gradient ? 2 : 1);
  };
  const int64_t window = extension.rotary.original_length;
  // Stretches lie evenly over the window.
  const auto on_stretches = [&](int64_t rows, bool gradient) {
    return work.costs.kept_rows(std::min(window * 5 / 8, window - 1), rows, gradient, true) +
           work.costs.sweeps(gradient ? 3 : 2);
  };
  const auto on_short = [&](bool gradient) { return on_stretches(size.short_rows(), gradient); };
  const double short_reads = 2 * work.costs.read(window);
  const double whole_short = short_reads + on_stretches(size.all_short_rows(), false);
  const int64_t forms = std::ssize(closed_forms(extension));
  const int64_t generations = ceil_div(budget.evaluations, kAuto.generation_size);
  const int64_t width = work.settings.width();
  const int64_t steps = width * (budget.steps + budget.gain_steps);
  if (work.method == Method::exact) {
    // The closed forms belong to the first generation.
    return times(scored + std::min(generations * each, work.short_texts()), whole_short) +
           times(std::max(budget.evaluations, forms + 1) * each, work.long_pass());
  }
  const int64_t reads = ceil_div(generations, work.generations_on_context()) +
                        width * (ceil_div(budget.steps, kStepsOnContext) +
                                 ceil_div(budget.gain_steps, kStepsOnContext));
  const int64_t estimates = (scored + forms + std::ssize(kStartTokenCounts)) * kCandidateBatches;
  const double step = work.method == Method::gradients
                          ? on_long(true) + on_short(true)
                          : times(kPerturbations, on_long(false) + on_short(false));
  return times(std::min(reads, work.short_texts()), whole_short) + times(scored, on_short(false)) +
         times(reads, work.costs.read(extension.target_length) + short_reads) +
         times(estimates, on_long(false)) + times(steps, step) +
         // The better of them and the evolution's best go on to the final race with their passes.
         times(kCheckedRivals, work.long_pass());
}

}  // namespace

double Workload::long_pass() const {
  const int64_t length = extension.target_length;
  return costs.pass(length) + costs.rows_within(length, questions.at_long);
}

double Workload::short_pass() const {
  const int64_t length = extension.rotary.original_length;
  return costs.pass(length) + costs.rows_within(length, questions.at_short);
}

double Workload::window_passes() const {
  double passes = 0;
  for (const EarlierWindow& window : extension.windows) passes += costs.pass(window.length);
  return passes;
}

Budget budget_for(const Workload& work, int64_t evaluations) {
  Budget budget{.evaluations = evaluations};
  if (keeps_contexts(work.method)) {
    // An evolution strategy's step costs about twice a gradient's.
    const int64_t slower = (work.method == Method::gradients ? 1 : 2) * work.settings.width();
    budget.steps = ceil_div(3 * evaluations, 2 * slower);
    if (!work.extension.gains.empty()) budget.gain_steps = ceil_div(3 * evaluations, slower);
  }
  plan_races(work, budget);
  budget.race_passes = cost_of_races(work, budget);
  budget.passes = cost_of_search(work, budget) + budget.race_passes;
  if (work.settings.objective != Objective::ppl)
    budget.passes += times(kCalibrationSamples, work.short_pass());
  return budget;
}

Budget plan_budget(const Workload& work, const Limits& limits) {
  if (!limits.max_passes) {
    if (limits.max_evals) return budget_for(work, *limits.max_evals);
    if (const auto paper = work.settings.algorithm->paper_evaluations)
      return budget_for(work, *paper);
    if (work.method == Method::readjustment) return budget_for(work, 2 * kLeastDefaultEvaluations);
  }
  const auto passes = static_cast<double>(limits.max_passes.value_or(kDefaultPasses));
  int64_t evaluations = limits.max_passes ? 0 : kLeastDefaultEvaluations;
  for (int64_t more = kMostEvaluations; more > 0; more /= 2) {
    const int64_t tried = evaluations + more;
    if (tried <= limits.max_evals.value_or(kMostEvaluations) &&
        budget_for(work, tried).passes <= passes)
      evaluations = tried;
  }
  if (evaluations > 0) return budget_for(work, evaluations);
  throw InputError("{} passes are too few: one candidate and the races take {}; raise --max-passes",
                   passes, std::ceil(budget_for(work, 1).passes));
}

}  // namespace ropesearch
