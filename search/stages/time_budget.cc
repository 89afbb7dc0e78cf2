#include "search/stages/time_budget.h"

#include "kernels/error.h"
#include "search/stages/verdict.h"

namespace ropesearch {
namespace {

// The rest is for writing the outputs, and for what the measurement has missed.
constexpr double kAim = 0.92;
// Of the time, about as by default.
constexpr double kVerdictShare = 0.4;
constexpr int64_t kMostHoldoutSamples = 64;

int64_t most_samples(const TimeRequest& request) {
  return std::min(request.holdout_samples.value_or(kMostHoldoutSamples), request.holdout_windows);
}

double least_verdict_seconds(const Workload& work, const TimeRequest& request,
                             const Speeds& speeds) {
  return verdict_pass_seconds(speeds) *
         verdict_passes(work, request.holdout_samples ? most_samples(request) : 1, INFINITY);
}

}  // namespace

double TimeBudget::passes_left(double journal_seconds) const {
  return std::max(ends_at - journal_seconds, 0.0) / verdict_pass_seconds;
}

double least_budget(const Workload& work, const TimeRequest& request, const Speeds& speeds) {
  return (request.spent + search_seconds(work, 1, speeds) +
          least_verdict_seconds(work, request, speeds)) /
         kAim;
}

void refuse_budget(double seconds, double least) {
  // The next start measures anew, and may find the device a little slower.
  const double enough = 1.15 * least;
  throw InputError(
      "--budget of {:g} s is too little for one candidate and a verdict here; give at least {}",
      seconds,
      enough < 300 ? fmt::format("{:.0f}s", std::ceil(enough))
                   : fmt::format("{:.0f}m", std::ceil(enough / 60)));
}

TimeBudget plan_time(const Workload& work, const TimeRequest& request, const Speeds& speeds) {
  if (const double least = least_budget(work, request, speeds); !(least <= request.seconds))
    refuse_budget(request.seconds, least);
  const double time = kAim * request.seconds - request.spent;
  TimeBudget plan{request.seconds, 1, most_samples(request), request.journal_seconds + time,
                  verdict_pass_seconds(speeds)};
  // With few held-out windows the verdict cannot use its share. Most rivals stop early.
  const double usable = plan.verdict_pass_seconds *
                        verdict_passes(work, plan.holdout_samples,
                                       kRowsThatLast * static_cast<double>(plan.holdout_samples));
  const double for_verdict = std::max(std::min(kVerdictShare * time, usable),
                                      least_verdict_seconds(work, request, speeds));
  for (int64_t more = kMostEvaluations / 2; more > 0; more /= 2) {
    if (search_seconds(work, plan.evaluations + more, speeds) <= time - for_verdict)
      plan.evaluations += more;
  }
  return plan;
}

}  // namespace ropesearch
