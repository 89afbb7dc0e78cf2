#include "eval/tasks/seen_text.h"

#include <algorithm>

#include "eval/io/hash.h"

namespace ropesearch {

void SeenText::add(std::span<const Token> tokens) {
  for (int64_t at = 0; at + kBlock <= std::ssize(tokens); at += kStride)
    blocks_.insert(hash_of(tokens.subspan(at, kBlock)));
}

std::vector<Passage> SeenText::unseen(const Passage& passage, int64_t least_length) const {
  std::vector<Passage> stretches;
  int64_t begin = 0;
  const auto end_at = [&](int64_t end) {
    if (end - begin >= std::max<int64_t>(least_length, 1))
      stretches.push_back(passage.sub(begin, end - begin));
  };
  for (int64_t at = 0; at + kBlock <= passage.size(); ++at) {
    if (!blocks_.contains(hash_of(passage.tokens.subspan(at, kBlock)))) continue;
    end_at(at);
    begin = at + kBlock;
  }
  end_at(passage.size());
  return stretches;
}

}  // namespace ropesearch
