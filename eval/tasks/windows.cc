#include "eval/tasks/windows.h"

#include <algorithm>
#include <map>

#include "kernels/error.h"

namespace ropesearch {

Windows::Windows(std::vector<Passage> passages, int64_t length, Random* random)
    : passages_(std::move(passages)) {
  std::multimap<size_t, Passage> by_turn;
  for (const Passage& passage : passages_) {
    std::vector<Passage> own;
    for (int64_t first = 0; first + length <= std::ssize(passage.tokens); first += length) {
      own.push_back({passage.document, passage.tokens.subspan(first, length)});
    }
    if (random != nullptr) random->shuffle(own);
    for (size_t turn = 0; turn < own.size(); ++turn) by_turn.emplace(turn, own[turn]);
  }
  for (const auto& [turn, window] : by_turn) windows_.push_back(window);
}

Passage Windows::at(int64_t index, Random& random) const {
  if (index >= -size() && index < size()) return windows_[index < 0 ? size() + index : index];
  const Passage& passage = random.pick(passages_);
  const int64_t length = std::ssize(windows_.front().tokens);
  const int64_t first = random.between(0, std::ssize(passage.tokens) - length);
  return {passage.document, passage.tokens.subspan(first, length)};
}

SplitWindows split_windows(const std::vector<Document>& documents, int64_t length, uint64_t seed) {
  std::map<uint64_t, Passage> by_content;
  for (const Document& document : documents) {
    by_content.emplace(hash_of(document.tokens), Passage{document.name, document.tokens});
  }
  std::vector<Passage> search;
  search.reserve(by_content.size());
  for (const auto& [hash, passage] : by_content) search.push_back(passage);
  Random random(seed, "split");
  random.shuffle(search);

  std::vector<Passage> holdout;
  if (search.size() > 1) {
    holdout.assign(search.end() - ceil_div(std::ssize(search), 4), search.end());
    search.resize(search.size() - holdout.size());
  } else {
    Passage& only = search.front();
    const int64_t windows = std::ssize(only.tokens) / length;
    if (windows < 2) {
      throw InputError(
          "too little text: {} has {} tokens, and one sample to search on and one to hold out take "
          "{}; give more --data",
          only.document, only.tokens.size(), 2 * length);
    }
    holdout = {{only.document, only.tokens.last(ceil_div(windows, 4) * length)}};
    only.tokens = only.tokens.first(only.tokens.size() - holdout.front().tokens.size());
  }
  return {Windows(search, length, &random), Windows(holdout, length, &random)};
}

}  // namespace ropesearch
