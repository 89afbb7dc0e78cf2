// `--budget`: plans a search and its verdict to end within a time.
#pragma once

#include "search/stages/timing.h"

namespace ropesearch {

// As settings.json records it.
struct TimeBudget {
  double seconds = 0;  // What was asked for.
  int64_t evaluations = 0;
  int64_t holdout_samples = 0;  // At most.
  double ends_at = 0;           // By the journal's clock, which stands still between invocations.
  double verdict_pass_seconds = 0;
  // What the time that is left pays for, once the verdict has begun.
  std::optional<double> verdict_passes;

  double passes_left(double journal_seconds) const;

  static void fields(auto& self, auto&& visit) {
    auto& [its_seconds, candidates, samples, end, each_pass, passes] = self;
    visit("seconds", its_seconds);
    visit("evaluations", candidates);
    visit("holdout_samples", samples);
    visit("ends_at", end);
    visit("verdict_pass_seconds", each_pass);
    visit("verdict_passes", passes);
  }
};

struct TimeRequest {
  double seconds = 0;
  double spent = 0;  // Of those, on starting.
  double journal_seconds = 0;
  int64_t holdout_windows = 0;
  std::optional<int64_t> holdout_samples;  // If given, the verdict takes just so many.
};

// The least time in which one candidate and one round of the verdict are sure to end.
double least_budget(const Workload& work, const TimeRequest& request, const Speeds& speeds);

// Throws InputError, which names a time that would do.
[[noreturn]] void refuse_budget(double seconds, double least);

// Throws as refuse_budget.
TimeBudget plan_time(const Workload& work, const TimeRequest& request, const Speeds& speeds);

}  // namespace ropesearch
