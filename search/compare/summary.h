// A comparison's summary.json.
#pragma once

#include "eval/tasks/objective.h"
#include "search/compare/contenders.h"

namespace ropesearch {

struct Measured {
  std::vector<Sample> samples;
  PartWeights weights;
  std::vector<std::vector<PassResult>> results;  // For each contender, on each sample.
  std::vector<std::string> notes;
  int64_t searched_tokens = 0;  // Left out of the data.
};

// With no results, it says that the comparison is unfinished. Throws std::runtime_error for a loss
// that is not a number.
Json summarise(const Lineup& lineup, const Measured& measured, const CompareRequest& request);

}  // namespace ropesearch
