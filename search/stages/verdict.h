// Judges the winners against the closed forms, on text that the search never saw.
#pragma once

#include "search/results/result.h"
#include "search/stages/samples.h"

namespace ropesearch {

// Student's t interval for the mean of first[i] - second[i].
Difference paired_difference(std::span<const double> first, std::span<const double> second);

// The most passes that `judge` takes on `samples` held-out samples, by tokens.
double verdict_passes(const Extension& extension, int64_t samples);

// `shipped` is the model's own scaling. Throws Stopped.
Verdict judge(const Result& result, const Winners& winners, const Extension& extension,
              const ScalingRule& shipped, int64_t count, Samples& samples, Scheduler& scheduler);

}  // namespace ropesearch
