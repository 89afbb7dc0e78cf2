#include "eval/tasks/passage.h"

#include <algorithm>

namespace ropesearch {

Passage passage_of(const Document& document) {
  return {document.name, document.tokens, document.parts.empty() ? nullptr : &document};
}

int64_t tokens_in(std::span<const Passage> passages) {
  int64_t count = 0;
  for (const Passage& passage : passages) count += passage.size();
  return count;
}

std::vector<Passage> parts_of(const Passage& passage) {
  if (passage.packed == nullptr || passage.tokens.empty()) return {passage};
  const Document& whole = *passage.packed;
  int64_t begin = passage.tokens.data() - whole.tokens.data();
  const int64_t end = begin + passage.size();
  std::vector<Passage> parts;
  for (auto part = std::ranges::upper_bound(whole.parts, begin, {}, &Document::Part::end);
       begin < end; begin = part++->end) {
    parts.push_back(
        {part->name, std::span(whole.tokens).subspan(begin, std::min(part->end, end) - begin)});
  }
  return parts;
}

std::string_view main_document(const Passage& passage) {
  return std::ranges::max(parts_of(passage), {}, &Passage::size).document;
}

Document join(std::span<const Passage> passages) {
  Document joined;
  for (const Passage& passage : passages) {
    for (const Passage& part : parts_of(passage)) {
      if (part.tokens.empty()) continue;
      joined.tokens.insert(joined.tokens.end(), part.tokens.begin(), part.tokens.end());
      if (joined.parts.empty() || joined.parts.back().name != part.document)
        joined.parts.push_back({std::string(part.document)});
      joined.parts.back().end = std::ssize(joined.tokens);
    }
  }
  if (!joined.parts.empty()) joined.name = joined.parts.front().name;
  return joined;
}

}  // namespace ropesearch
