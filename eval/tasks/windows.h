// Cuts documents into windows of one length, and keeps some of them away from the search.
#pragma once

#include <span>

#include "eval/tasks/random.h"
#include "eval/text/corpus.h"

namespace ropesearch {

// A stretch of a document. It must not outlive the document.
struct Passage {
  std::string_view document;
  std::span<const Token> tokens;
};

class Windows {
 public:
  // Consecutive windows come from different passages for as long as they can. Within a passage they
  // are shuffled by `random`, or else in reading order.
  Windows(std::vector<Passage> passages, int64_t length, Random* random = nullptr);

  // How many do not overlap.
  int64_t size() const { return std::ssize(windows_); }
  int64_t documents() const { return std::ssize(passages_); }
  // Negative indices count from the end. Past either end, `random` places an overlapping window.
  Passage at(int64_t index, Random& random) const;

 private:
  std::vector<Passage> passages_;
  std::vector<Passage> windows_;
};

struct SplitWindows {
  Windows search;
  Windows holdout;
};

// Holds out a quarter of the documents, or the last quarter of a lone one. The result depends on
// neither the documents' names nor their order, and copies count once.
SplitWindows split_windows(const std::vector<Document>& documents, int64_t length, uint64_t seed);

}  // namespace ropesearch
