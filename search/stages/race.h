// Picks one scaling from a few, spending more samples on those that stay in.
#pragma once

#include <span>

#include "search/results/result.h"

namespace ropesearch {

struct Round {
  int64_t trials = 0;   // At most.
  int64_t samples = 0;  // In all: those of the earlier rounds count.
};

using Rounds = std::vector<Round>;

// The most passes that the rounds can take.
int64_t passes_in(const Rounds& rounds);

// Each scaling's mean loss on the race's first `samples` samples.
using MeanLosses = std::function<std::vector<double>(std::span<const Scaling>, int64_t samples)>;

// Returns the trials, without repeats, in their order of finishing. The first is the incumbent:
// it has more evidence behind it than an early round can give, so only the last round can drop it.
// The winner's loss is NaN only if all in the last round failed.
std::vector<Trial> race(const std::vector<Trial>& trials, const Rounds& rounds,
                        const MeanLosses& mean_losses);

}  // namespace ropesearch
