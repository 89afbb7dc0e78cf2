// All that is particular to run folders of format 1. Their journals hold losses on other samples,
// under other keys, so no pass of theirs can be used again.
#pragma once

#include <optional>

#include "eval/rope/scaling.h"
#include "eval/text/corpus.h"

namespace ropesearch {

// Also for a folder whose migration was cut short.
bool needs_migration(const fs::path& run);

// Moves the records to RUN/format-1, keeps a finished search as its first result, and notes the
// best candidate. After a kill at any moment, the next call goes on. The caller holds the lock.
void migrate(const fs::path& run, const Notify& notify);

// What a migrated search starts from: its best candidate, absolute, if it had scored any.
std::optional<Scaling> migrated_start(const fs::path& run);

// The folder with the search's newest finished result, if that is of format 1 and has at least
// these many candidates, and as many of the held-out samples as format 1 took from `documents`.
std::optional<fs::path> sufficient_format_1_result(const fs::path& run, int64_t evaluations,
                                                   int64_t holdout_samples,
                                                   const std::vector<Document>& documents);

}  // namespace ropesearch
