// Cuts documents into windows of one length.
#pragma once

#include "eval/tasks/passage.h"
#include "eval/tasks/random.h"

namespace ropesearch {

class Windows {
 public:
  // Consecutive windows come from different documents for as long as they can. Within a passage
  // they are shuffled by `random`, or else in reading order.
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

}  // namespace ropesearch
