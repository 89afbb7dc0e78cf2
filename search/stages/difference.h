// How far apart two scalings are on the same samples, and how surely.
#pragma once

#include "eval/tasks/units.h"
#include "search/results/result.h"

namespace ropesearch {

// The mean of first[i] - second[i] over contexts, with Student's t interval. Its standard error is
// the cluster-robust one: each unit's differences count as one observation.
Difference paired_difference(std::span<const double> first, std::span<const double> second,
                             const Units& units);

// The same for one sample with a profile, whose units are eighths of its facts and of its text. The
// interval speaks only for that context.
Difference difference_within(const Sample& sample, const PassResult& first,
                             const PassResult& second, const PartWeights& weights);

}  // namespace ropesearch
