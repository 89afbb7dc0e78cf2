// How far apart two scalings are on the same samples, and how surely.
#pragma once

#include "eval/tasks/units.h"
#include "search/results/result.h"

namespace ropesearch {

// Two scalings differ by document, so a difference takes documents as its units wherever it can.
inline constexpr int64_t kLeastComparedDocuments = 2;

// The mean of first[i] - second[i] over contexts, with Student's t interval. Its standard error is
// the cluster-robust one: each unit's differences count as one observation. Contexts of a lone
// document cannot show how documents vary, which is then taken to be as much as contexts do.
Difference paired_difference(std::span<const double> first, std::span<const double> second,
                             const Units& units);

// The same for one sample with a profile, whose eighths show how much a context varies.
Difference difference_within(const Sample& sample, const PassResult& first,
                             const PassResult& second, const PartWeights& weights);

}  // namespace ropesearch
