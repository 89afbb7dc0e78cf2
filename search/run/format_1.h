// All that is particular to run folders of format 1. Their journals hold losses on other samples,
// under other keys, so no pass of theirs can be used again.
#pragma once

#include <optional>

#include "eval/data/corpus.h"
#include "eval/rope/scaling.h"

namespace ropesearch {

// Also for a folder whose migration was cut short.
bool needs_migration(const fs::path& run);

// Moves the records to RUN/format-1, keeps a finished search as its first result, and notes the
// best candidate. After a kill at any moment, the next call goes on. The caller holds the lock.
void migrate(const fs::path& run, const Notify& notify);

// What a migrated search starts from: its best candidate, absolute, if it had scored any.
std::optional<Scaling> migrated_start(const fs::path& run);

// What a command asks of a search that may be finished already.
struct AskedLimits {
  std::optional<int64_t> max_evals;
  std::optional<int64_t> max_passes;
  std::optional<int64_t> paper_evaluations;  // Of its algorithm.
  std::optional<int64_t> holdout_samples;
};

// The folder with the search's newest finished result, if that is of format 1 and the limits, as
// format 1 read them, ask for no more candidates and no more held-out samples of `documents`.
std::optional<fs::path> sufficient_format_1_result(const fs::path& run, const AskedLimits& limits,
                                                   const std::vector<Document>& documents);

}  // namespace ropesearch
