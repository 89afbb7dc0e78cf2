// Divides a corpus into text to search on, and text that the search cannot have seen.
#pragma once

#include <deque>
#include <memory>
#include <string>

#include "eval/tasks/windows.h"

namespace ropesearch {

// It must not outlive the documents.
struct SplitWindows {
  Windows search;
  Windows holdout;
  int64_t copies = 0;         // Documents that were left out, as all or nearly all of another.
  int64_t shared_tokens = 0;  // Cut from the held-out text.
  std::shared_ptr<const std::deque<Document>> joined;  // What windows lie in, beside the documents.
  // The documents with held-out text, and the copies that were left out, which may repeat it.
  std::vector<std::string> held_out;
};

// Holds out a quarter of the documents, or the last quarter of a lone one, without the runs of
// tokens that they share with the rest or with `read_before` (see SeenText). A packed document
// counts as its parts. The result depends on neither names nor order. Throws InputError if a side
// would have no window.
SplitWindows split_windows(const std::vector<Document>& documents, int64_t length, uint64_t seed,
                           std::span<const std::vector<Token>> read_before = {});

}  // namespace ropesearch
