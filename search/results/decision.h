// The one decision that a search or a validation comes to, and the bars that it follows from.
#pragma once

#include <string>

#include "eval/io/files.h"

namespace ropesearch {

// Under this short score, the untouched model cannot do a task at all.
inline constexpr double kLeastShortScore = 0.8;
// The share of the untouched model's score in its own window that a longer one must keep.
inline constexpr double kKeptShare = 0.85;
// Fewer cannot tell that from losing half of it.
inline constexpr int64_t kLeastItems = 10;
// In percent. Unless the user sets a limit, what costs short text more is not ready.
inline constexpr double kUsualShortLoss = 10;

// Ascending.
enum class Outcome { unfinished, stale, no_gain, not_ready, better, ready };

// What keeps a scaling from being ready, or from being so at a longer length.
enum class Obstacle {
  none,
  retrieval,
  too_few_items,
  not_measured,  // The model does no task, even in its own window.
  only_short_lengths,
  short_loss,
  no_baseline,
  not_served,  // The engine would run something else.
  broken,
  prompt_refused,  // Or cut, by a server.
};

struct Decision {
  Outcome outcome = Outcome::unfinished;
  Obstacle obstacle = Obstacle::none;
  int64_t length = 0;   // Up to which it is ready.
  std::string scaling;  // A row of the verdict, or a scaling of the validation.
  std::string reason;   // In whole sentences.
};

// One sentence.
std::string headline(const Decision& decision);

// docs/validate.md gives the fields.
Json describe(const Decision& decision);
Decision read_decision(const Json& json);

// Whether `right` of `items` keeps kKeptShare of `score`.
bool keeps(double right, int64_t items, double score);

}  // namespace ropesearch
