// How much each stage may do, and what that costs in pass equivalents.
#pragma once

#include <array>

#include "search/run/cost.h"
#include "search/stages/batch_size.h"
#include "search/stages/method.h"
#include "search/stages/race.h"

namespace ropesearch {

// With its verdict, under twenty H100-minutes for an 8B model at 128K tokens.
inline constexpr int64_t kDefaultPasses = 56;
// Where those do not pay for so many, as at short lengths, the default is this instead.
inline constexpr int64_t kLeastDefaultEvaluations = 32;
inline constexpr int64_t kMostEvaluations = 1 << 20;
inline constexpr int64_t kCalibrationSamples = 4;
// Tried on the winner.
inline constexpr std::array<int64_t, 3> kStartTokenCounts = {4, 16, 64};
// On kept contexts: the batches that score a candidate, and the closed forms that an exact pass
// then checks.
inline constexpr int64_t kCandidateBatches = 2;
inline constexpr int64_t kCheckedRivals = 2;
inline constexpr int64_t kStepsOnContext = 10;
// An evolution strategy tries so many points for a step, in mirrored pairs.
inline constexpr int64_t kPerturbations = 6;
// How far a winner that breaks the limit goes back towards one that meets it, in turn.
inline constexpr std::array kRetreats = {0.125, 0.3, 0.6};

// All that a search's cost depends on, but its limits. The references must outlive it.
struct Workload {
  const Settings& settings;
  const Extension& extension;
  Method method;
  Costs costs;
  QuestionTokens questions;

  // A sample with its questions.
  double long_pass() const;
  double short_pass() const;
  // Plain text at each earlier window.
  double window_passes() const;

  // A read holds up all workers, so a wide search reads less often.
  int64_t generations_on_context() const { return std::max<int64_t>(4, settings.width() / 2); }
  // The short texts that a search takes in turn.
  int64_t short_texts() const { return std::max<int64_t>(6, settings.width()); }
};

struct Budget {
  int64_t evaluations = 0;
  int64_t steps = 0;  // Of the refinement. Each has a batch from each of the parallel contexts.
  int64_t gain_steps = 0;
  int64_t limit_samples = 0;
  Rounds final_race;
  Rounds start_race;
  Rounds short_race;
  double passes = 0;       // An upper bound, without the verdict.
  double race_passes = 0;  // Of those.
};

// The refinements and the races grow with the evolution that they follow.
Budget budget_for(const Workload& work, int64_t evaluations);

// The largest budget within both limits. With neither, the paper's or the default.
// Throws InputError if `max_passes` does not pay for one candidate.
Budget plan_budget(const Workload& work, const Limits& limits);

}  // namespace ropesearch
