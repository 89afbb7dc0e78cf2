// Judges the winners against their rivals, on text and facts that the search never saw.
#pragma once

#include "search/stages/stages.h"

namespace ropesearch {

// Unless the user asks for a number of samples: at most so many, and as many as so many passes buy.
inline constexpr int64_t kDefaultHoldoutSamples = 8;
inline constexpr double kDefaultHoldoutPasses = 34;

// Both winners and the best closed form take every sample.
inline constexpr double kRowsThatLast = 3;

// The most pass equivalents that `judge` takes, with those two limits.
double verdict_passes(const Workload& work, int64_t samples, double passes);

// From each held-out text's share of first choices that repeat.
Repetition compare_repetition(std::span<const double> with_gains,
                              std::span<const double> untouched);

// It also gives each milestone its loss. Throws Stopped.
Verdict judge(const Stages& stages, const Winners& winners, const PartWeights& weights,
              std::vector<Milestone>& milestones);

}  // namespace ropesearch
