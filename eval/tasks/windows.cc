#include "eval/tasks/windows.h"

#include <algorithm>
#include <map>

namespace ropesearch {

Windows::Windows(std::vector<Passage> passages, int64_t length, Random* random)
    : passages_(std::move(passages)) {
  std::map<std::string_view, size_t> turns;
  std::multimap<size_t, Passage> by_turn;
  for (const Passage& passage : passages_) {
    std::vector<Passage> own;
    for (int64_t first = 0; first + length <= std::ssize(passage.tokens); first += length) {
      own.push_back(passage.sub(first, length));
    }
    if (random != nullptr) random->shuffle(own);
    for (const Passage& window : own) by_turn.emplace(turns[main_document(window)]++, window);
  }
  for (const auto& [turn, window] : by_turn) windows_.push_back(window);
}

Passage Windows::at(int64_t index, Random& random) const {
  if (index >= -size() && index < size()) return windows_[index < 0 ? size() + index : index];
  const Passage& passage = random.pick(passages_);
  const int64_t length = std::ssize(windows_.front().tokens);
  const int64_t first = random.between(0, std::ssize(passage.tokens) - length);
  return passage.sub(first, length);
}

}  // namespace ropesearch
