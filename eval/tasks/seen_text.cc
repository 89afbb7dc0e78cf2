#include "eval/tasks/seen_text.h"

#include <algorithm>
#include <utility>

#include "eval/io/hash.h"

namespace ropesearch {

void SeenText::add(std::span<const Token> tokens) {
  for (int64_t at = 0; at + kBlock <= std::ssize(tokens); at += kStride)
    insert(hash_of(tokens.subspan(at, kBlock)));
}

std::vector<Passage> SeenText::unseen(const Passage& passage, int64_t least_length) const {
  std::vector<Passage> stretches;
  int64_t begin = 0;
  const auto end_at = [&](int64_t end) {
    if (end - begin >= std::max<int64_t>(least_length, 1))
      stretches.push_back(passage.sub(begin, end - begin));
  };
  for (int64_t at = 0; at + kBlock <= passage.size(); ++at) {
    if (slots_[slot_of(hash_of(passage.tokens.subspan(at, kBlock)))] == 0) continue;
    end_at(at);
    begin = at + kBlock;
  }
  end_at(passage.size());
  return stretches;
}

size_t SeenText::slot_of(uint64_t hash) const {
  const size_t mask = slots_.size() - 1;
  size_t slot = hash & mask;
  while (slots_[slot] != 0 && slots_[slot] != hash) slot = (slot + 1) & mask;
  return slot;
}

void SeenText::insert(uint64_t hash) {
  if (std::exchange(slots_[slot_of(hash)], hash) == hash || 2 * ++used_ <= slots_.size()) return;
  for (const uint64_t kept : std::exchange(slots_, std::vector<uint64_t>(2 * slots_.size()))) {
    if (kept != 0) slots_[slot_of(kept)] = kept;
  }
}

}  // namespace ropesearch
