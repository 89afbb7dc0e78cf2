// The text that a validation runs on: the user's, without what a search has read or what repeats.
#pragma once

#include <deque>

#include "eval/tasks/windows.h"
#include "search/validate/validate.h"

namespace ropesearch {

class ValidationText {
 public:
  // `tested` are files or folders, each of which may lie in a search's. Every passage has at least
  // `length` tokens. Throws InputError if there is none.
  ValidationText(const RunRequest& request, std::span<const fs::path> tested, int64_t length,
                 const Tokenizer& tokenizer, const Notify& notify);
  ValidationText(const ValidationText&) = delete;
  ValidationText& operator=(const ValidationText&) = delete;

  const std::vector<Document>& documents() const { return documents_; }
  int64_t searched_tokens() const { return searched_tokens_; }

  // At most `count`, of which no two overlap.
  std::vector<Passage> windows(int64_t length, int64_t count, Random& random) const;

 private:
  std::vector<Document> documents_;
  std::deque<Document> joined_;
  std::vector<Passage> passages_;
  int64_t searched_tokens_ = 0;  // Left out, as a search has read them.
};

// The scalings under test, and the validation's own folder.
std::vector<fs::path> tested_paths(const ValidateRequest& request);

}  // namespace ropesearch
