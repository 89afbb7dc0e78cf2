#include "eval/text/added_tokens.h"

#include <utf8proc.h>

#include <algorithm>
#include <utility>

namespace ropesearch::text {
namespace {

int32_t character_at(std::string_view text, size_t offset) {
  utf8proc_int32_t code = 0;
  utf8proc_iterate(reinterpret_cast<const utf8proc_uint8_t*>(text.data() + offset),
                   static_cast<utf8proc_ssize_t>(text.size() - offset), &code);
  return code;
}

size_t previous_character(std::string_view text, size_t offset) {
  do --offset;
  while (is_continuation(text[offset]));
  return offset;
}

bool is_space(int32_t code) {
  const auto category = utf8proc_category(code);
  return (code >= '\t' && code <= '\r') || code == 0x85 ||
         (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

// \w of Unicode TS #18: letters, marks, digits, letter numbers, connectors and the two joiners.
bool is_word(int32_t code) {
  const auto category = utf8proc_category(code);
  return (category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_NL) ||
         category == UTF8PROC_CATEGORY_PC || code == 0x200C || code == 0x200D;
}

bool touches_word(std::string_view text, size_t begin, size_t end) {
  return (begin > 0 && is_word(character_at(text, previous_character(text, begin)))) ||
         (end < text.size() && is_word(character_at(text, end)));
}

}  // namespace

AddedTokens::AddedTokens(std::vector<AddedToken> tokens) : tokens_(std::move(tokens)) {
  std::ranges::stable_sort(tokens_, {}, &AddedToken::content);
  for (const AddedToken& token : tokens_) {
    is_first_byte_[static_cast<unsigned char>(token.content[0])] = true;
  }
}

const AddedToken* AddedTokens::longest_prefix_of(std::string_view text) const {
  if (!is_first_byte_[static_cast<unsigned char>(text[0])]) return nullptr;
  const AddedToken* longest = nullptr;
  // Those that share the text's first i bytes and go on. The sorted list serves as a trie.
  auto first = tokens_.begin();
  auto last = tokens_.end();
  for (size_t i = 0; i < text.size() && first != last; ++i) {
    const auto below = [&](const AddedToken& token) {
      return std::char_traits<char>::lt(token.content[i], text[i]);
    };
    const auto equal = [&](const AddedToken& token) { return token.content[i] == text[i]; };
    first = std::partition_point(first, last, below);
    last = std::partition_point(first, last, equal);
    while (first != last && first->content.size() == i + 1) longest = &*first++;
  }
  return longest;
}

void AddedTokens::split(const Piece& piece, const std::function<void(Token, size_t)>& on_token,
                        const Sink& on_text) const {
  const std::string_view text = piece.bytes;
  size_t sent = 0;
  for (size_t next = 0; next < text.size();) {
    const AddedToken* token = longest_prefix_of(text.substr(next));
    if (token == nullptr) {
      ++next;
      continue;
    }
    size_t begin = next;
    size_t end = next += token->content.size();
    if (token->single_word && touches_word(text, begin, end)) continue;
    while (token->lstrip && begin > sent &&
           is_space(character_at(text, previous_character(text, begin)))) {
      begin = previous_character(text, begin);
    }
    while (token->rstrip && end < text.size() && is_space(character_at(text, end))) {
      end += character_size(text[end]);
    }
    if (sent < begin) on_text(piece.slice(sent, begin));
    on_token(token->id, end);
    sent = end;
  }
  if (sent < text.size()) on_text(piece.slice(sent, text.size()));
}

}  // namespace ropesearch::text
