// Runs, exports and closed forms side by side, on the same samples of text that no run has read.
#pragma once

#include "eval/tasks/chat.h"
#include "search/run/observer.h"
#include "search/run/request.h"

namespace ropesearch {

// Its `model_folder` is empty unless the user names one.
struct CompareRequest : RunRequest {
  std::vector<std::string> scalings;  // As for `--scaling`, or the folders of models.
  std::vector<fs::path> searched;     // Further runs whose text is left out.
  std::optional<int64_t> original_length;
  std::optional<int64_t> length;  // By default the least that a run or an export is for.
  int64_t samples = 0;            // At most.
  std::optional<int64_t> needles;
  std::optional<std::string> wording;
  Chat chat;
  uint64_t seed = 0;
  bool dry_run = false;
};

// Returns what summary.json holds, or for a dry run the plan. Throws InputError before anything is
// written.
Json run_comparison(CompareRequest request, const Observer& observer);

// Either, for the terminal.
std::string format_comparison(const Json& summary);

}  // namespace ropesearch
