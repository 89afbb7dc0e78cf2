// How many passes each stage may take.
#pragma once

#include <array>

#include "search/stages/race.h"
#include "search/stages/request.h"

namespace ropesearch {

// One H100-hour for an 8B model at 128K tokens.
inline constexpr int64_t kDefaultPasses = 360;
inline constexpr int64_t kMostEvaluations = 1 << 20;
inline constexpr int64_t kCalibrationSamples = 8;
// Tried on the winner.
inline constexpr std::array<int64_t, 3> kStartTokenCounts = {4, 16, 64};

// The most that a sample's questions add to it, at the target length and at the original one.
struct BranchTokens {
  int64_t at_long = 0;
  int64_t at_short = 0;

  // Of one sample of the target length, in passes of that many tokens.
  double long_pass(const Extension& extension) const {
    return 1 + static_cast<double>(at_long) / static_cast<double>(extension.target_length);
  }
};

struct Budget {
  int64_t evaluations = 0;
  Rounds final_race;
  Rounds start_race;
  Rounds short_race;
  // Upper bounds, without the verdict.
  int64_t long_passes = 0;
  int64_t short_passes = 0;

  // In passes of the target length, by tokens.
  double passes(const Extension& extension, BranchTokens branches = {}) const;
};

// The races grow with the search that they follow.
Budget budget_for(const Settings& settings, int64_t evaluations);

// The largest budget within both limits. With neither, the paper's or kDefaultPasses.
// Throws InputError if `max_passes` does not pay for one candidate.
Budget plan_budget(const Settings& settings, const Limits& limits, const Extension& extension,
                   BranchTokens branches = {});

}  // namespace ropesearch
