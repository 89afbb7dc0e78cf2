// What the user asks of a search.
#pragma once

#include "eval/tasks/objective.h"
#include "search/algorithms/algorithm.h"
#include "search/engines/engines.h"
#include "search/run/request.h"

namespace ropesearch {

// A run is tied to these: each changes what is proposed, or its score.
struct Settings {
  const AlgorithmKind* algorithm = &kAuto;
  Objective objective = Objective::mixed;
  int64_t samples = 1;  // For each candidate.
  // In a sample, at most; and a wording for all of them. A run that resumes has its own for each
  // of the two that is not given.
  std::optional<int64_t> needles;
  std::optional<std::string> wording;
  uint64_t seed = 0;
  Chat chat;
  bool no_gains = false;
  std::optional<double> max_short_loss;  // In percent. By default, what the best closed form costs.
  // Kept contexts that each step of a refinement asks. A run that resumes has its own.
  std::optional<int64_t> parallel_contexts;

  int64_t width() const { return parallel_contexts.value_or(1); }
};

// These may change from one invocation to the next.
struct Limits {
  std::optional<int64_t> max_evals;
  std::optional<int64_t> max_passes;  // Pass equivalents. Races count, the verdict does not.
  // If given, the verdict takes so many whatever they cost.
  std::optional<int64_t> holdout_samples;
  std::optional<double> seconds;  // For all stages, in place of the first two.
};

struct SearchRequest : RunRequest {
  int64_t target_length = 0;  // Zero for that of the run to readjust.
  std::optional<fs::path> init;
  std::optional<fs::path> readjust;
  const Engine* engine = nullptr;  // The one that must be able to run the result.
  Settings settings;
  Limits limits;
  bool dry_run = false;
};

}  // namespace ropesearch
