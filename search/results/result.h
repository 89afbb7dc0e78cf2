// What a search has found so far. Every scaling here is absolute.
#pragma once

#include <cmath>
#include <map>

#include "eval/rope/scaling.h"
#include "eval/tasks/objective.h"
#include "eval/tasks/units.h"
#include "search/results/settings.h"

namespace ropesearch {

struct Candidate {
  Scaling scaling;
  int64_t generation = 0;
  double loss = NAN;  // NaN if it failed.
  int64_t samples = 0;
};

// A scaling in a race.
struct Trial {
  std::string name;
  Scaling scaling;
  double loss = NAN;  // On the first `samples` of its race: those that it lasted for.
  int64_t samples = 0;
};

// The mean of paired differences, and its 95% interval. One pair gives no interval.
struct Difference {
  double mean = NAN;
  double low = NAN;
  double high = NAN;
};

// "better" or "worse" where the whole interval says so, and else "no clear difference".
inline std::string_view judgement(const Difference& difference) {
  if (difference.high < 0) return "better";
  return difference.low > 0 ? "worse" : "no clear difference";
}

struct Comparison {
  std::string name;
  double loss = NAN;
  PartLosses parts{};
  Difference difference;        // The exported scaling's loss minus this one's.
  std::vector<double> profile;  // Text loss by position.
  double trace_loss = NAN;      // On the milestones' samples.
};

inline constexpr const char* kSearched = "searched";
inline constexpr const char* kOverall = "searched_with_start_tokens";

// After a generation.
struct Step {
  int64_t evaluations = 0;
  double lowest_loss = NAN;  // In that generation.
  int64_t incumbent = -1;    // The algorithm's, as a candidate's number.
};

// The held-out loss of what a search would have answered after so many evaluations.
struct Milestone {
  int64_t evaluations = 0;
  double loss = NAN;
};

struct Verdict {
  int64_t samples = 0;
  Units units;
  std::vector<Comparison> rows;  // kSearched first.
  int64_t trace_samples = 0;
  std::vector<Milestone> milestones;
  // Text loss at the original length.
  double short_original = NAN;
  double short_with_short_factors = NAN;
  double short_with_long_factors = NAN;
};

struct Winners {
  Trial exportable;  // It has no start tokens.
  Trial overall;
  Scaling short_scaling;
};

struct Result {
  SearchSettings settings;
  std::string dtype;
  std::optional<Calibration> calibration;
  PartWeights weights;
  std::vector<Candidate> candidates;
  std::vector<Step> history;
  std::map<std::string, std::vector<Trial>> races;  // By stage, the winner first.
  std::optional<Winners> winners;
  std::optional<Verdict> verdict;  // Present once the run is finished.
  // Over all invocations.
  std::map<std::string, int64_t> tokens;  // By stage.
  double seconds = 0;

  int64_t total_tokens() const {
    int64_t sum = 0;
    for (const auto& [stage, count] : tokens) sum += count;
    return sum;
  }
};

}  // namespace ropesearch
