// Judges the winners against the closed forms, on text that the search never saw.
#pragma once

#include "search/results/result.h"
#include "search/stages/samples.h"

namespace ropesearch {

// The mean of first[i] - second[i] over contexts, with Student's t interval. Its standard error is
// the cluster-robust one: each unit's differences count as one observation.
Difference paired_difference(std::span<const double> first, std::span<const double> second,
                             const Units& units);

// The most passes that `judge` takes on `samples` held-out samples, by tokens.
double verdict_passes(const Extension& extension, int64_t samples, BranchTokens branches = {});

// `shipped` is the model's own scaling. Throws Stopped.
Verdict judge(const Result& result, const Winners& winners, const Extension& extension,
              const ScalingRule& shipped, int64_t count, Samples& samples, Scheduler& scheduler);

}  // namespace ropesearch
