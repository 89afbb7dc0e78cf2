// Moves every factor, the attention factor and any gains at once, down the objective's slope.
#pragma once

#include "search/stages/batches.h"
#include "search/stages/limit.h"

namespace ropesearch {

// Gains move if `start` has any. Fresh contexts are read under the scaling as it moves, and
// `moved` is called after each step. Throws Stopped.
Trial refine(const Stages& stages, const char* stage, const Trial& start, int64_t steps,
             Batches& batches, ShortLimit& limit, const std::function<void(const Trial&)>& moved);

}  // namespace ropesearch
