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

struct FactCount {
  int64_t right = 0;
  int64_t asked = 0;
};

// A scaling on the held-out samples. If it stopped early, its losses are those of kSearched on all
// of them, less the difference between the two on its own.
struct Comparison {
  std::string name;
  double loss = NAN;
  PartLosses parts{};
  Difference difference;        // The exported scaling's loss minus this one's.
  Difference gains_difference;  // That of the winner with gains minus this one's.
  int64_t samples = 0;
  FactCount facts;
  double short_cost = NAN;      // The rise of the loss on plain short text, in percent.
  std::vector<double> profile;  // Text loss by position.
  double trace_loss = NAN;      // On the milestones' samples.
};

inline constexpr const char* kSearched = "searched";
inline constexpr const char* kWithGains = "searched_with_gains";
inline constexpr const char* kOverall = "searched_with_start_tokens";
inline constexpr const char* kStartingCurve = "start";

// After a generation.
struct Step {
  int64_t evaluations = 0;
  double lowest_loss = NAN;  // In that generation.
};

// What a search would have answered after a stage, and that scaling's held-out loss.
struct Milestone {
  std::string name;
  Scaling scaling;
  int64_t evaluations = 0;
  double passes = 0;
  double loss = NAN;
};

// Plain text of a length that the model served before, under each winner's long factors.
struct WindowLosses {
  int64_t length = 0;
  double before = NAN;
  double searched = NAN;
  double with_gains = NAN;
};

// As eval/tasks/repetition.h measures it, on short text.
struct Repetition {
  double untouched = NAN;
  double with_gains = NAN;
  bool rises = false;
};

struct Verdict {
  int64_t samples = 0;
  Units units;
  std::vector<Comparison> rows;  // kSearched first.
  // The untouched model on the same text and facts, a window at a time.
  std::optional<Comparison> in_window;
  std::vector<std::string> kinds;  // Of its facts.
  int64_t trace_samples = 0;
  // Text loss at the original length.
  double short_original = NAN;
  double short_with_short_factors = NAN;
  double short_with_long_factors = NAN;
  std::vector<WindowLosses> windows;
  std::optional<Repetition> repetition;
};

struct GainsWinner {
  Trial trial;
  Scaling short_scaling;
};

struct Winners {
  Trial exportable;  // It has no start tokens and no gains.
  Trial overall;     // It may have start tokens.
  Scaling short_scaling;
  std::optional<GainsWinner> with_gains;
};

// The most that a winner may raise the loss on plain text of one length.
struct WindowLimit {
  int64_t length = 0;
  double percent = NAN;
};

struct ShortLimits {
  std::string closed_form;  // The best one. Unless the user gave a limit, each is what it costs.
  std::vector<WindowLimit> windows;
  bool met = true;  // By the winners, on the search's own text.
};

struct Result {
  SearchSettings settings;
  std::string dtype;
  std::vector<std::string> held_out;  // Documents, by name.
  std::string method;
  std::optional<Calibration> calibration;
  PartWeights weights;
  std::optional<ShortLimits> limits;
  std::vector<Candidate> candidates;
  std::vector<Step> history;
  std::vector<Milestone> milestones;
  std::map<std::string, std::vector<Trial>> races;  // By stage, the winner first.
  std::optional<Winners> winners;
  std::optional<Verdict> verdict;  // Present once the run is finished.
  // Over all invocations, by stage.
  std::map<std::string, int64_t> tokens;
  std::map<std::string, double> passes;
  double seconds = 0;

  int64_t total_tokens() const {
    int64_t sum = 0;
    for (const auto& [stage, count] : tokens) sum += count;
    return sum;
  }
  double pass_equivalents() const {
    double sum = 0;
    for (const auto& [stage, cost] : passes) sum += cost;
    return sum;
  }
};

}  // namespace ropesearch
