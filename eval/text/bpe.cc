#include "eval/text/bpe.h"

#include <queue>
#include <utility>

#include "eval/text/piece.h"
#include "kernels/error.h"

namespace ropesearch::text {
namespace {

constexpr Token kMergedAway = -1;
// Of what must be merged in one piece.
constexpr size_t kMaxWordBytes = 4 << 20;

uint64_t pair_key(Token left, Token right) {
  return static_cast<uint64_t>(left) << 32 | static_cast<uint32_t>(right);
}

size_t seam(char before, char after) {
  return static_cast<size_t>(static_cast<unsigned char>(before)) << 8 |
         static_cast<unsigned char>(after);
}

}  // namespace

Bpe::Bpe(StringMap<Token> vocabulary, const BpeOptions& options)
    : vocabulary_(std::move(vocabulary)), options_(options) {
  if (options.unknown) unknown_ = require(*options.unknown);
  merges_.reserve(vocabulary_.size());
}

void Bpe::add_merge(std::string_view left, std::string_view right) {
  const uint64_t key = pair_key(require(left), require(right));
  if (!left.empty() && !right.empty()) joinable_.set(seam(left.back(), right.front()));
  merges_[key] = {next_rank_++, require(std::string(left).append(right))};
}

std::optional<Token> Bpe::find(std::string_view token) const {
  const auto found = vocabulary_.find(token);
  return found == vocabulary_.end() ? std::nullopt : std::optional(found->second);
}

Token Bpe::require(std::string_view token) const {
  if (const auto id = find(token)) return *id;
  throw InputError("the token \"{}\" is used but is not in the vocabulary", token);
}

const Bpe::Merge* Bpe::find_merge(Token left, Token right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

std::vector<Subword> Bpe::encode(std::string_view word) const {
  if (options_.ignore_merges) {
    if (const auto id = find(word)) return {{*id, word.size()}};
  }
  // Some pipelines make a whole document one word, and merging takes 50 bytes a character.
  std::vector<Subword> tokens;
  for (size_t begin = 0, end = 0; begin < word.size(); begin = end) {
    end = next_cut(word, begin);
    if (end - begin > kMaxWordBytes) {
      throw InputError("the text has a word or a run of spaces past the limit of {} MiB",
                       kMaxWordBytes >> 20);
    }
    std::vector<Subword> parts = characters_of(word.substr(begin, end - begin));
    merge(parts);
    for (const Subword& part : parts) tokens.push_back({part.id, begin + part.end});
  }
  return tokens;
}

size_t Bpe::next_cut(std::string_view word, size_t begin) const {
  constexpr size_t kLeastBytes = 64;
  for (size_t previous = begin, at = begin; at < word.size();) {
    const size_t size = character_size(word[at]);
    // A character that is no token is spelled otherwise in the merges.
    if (at - begin >= kLeastBytes && !joinable_.test(seam(word[at - 1], word[at])) &&
        find(word.substr(previous, at - previous)) && find(word.substr(at, size))) {
      return at;
    }
    previous = std::exchange(at, at + size);
  }
  return word.size();
}

bool Bpe::append_bytes(std::string_view character, size_t begin, std::vector<Subword>& out) const {
  std::vector<Subword> bytes;
  for (const char byte : character) {
    const auto id = find(fmt::format("<0x{:02X}>", static_cast<unsigned char>(byte)));
    if (!id) return false;
    bytes.push_back({*id, ++begin});
  }
  out.insert(out.end(), bytes.begin(), bytes.end());
  return true;
}

std::vector<Subword> Bpe::characters_of(std::string_view word) const {
  std::vector<Subword> parts;
  parts.reserve(word.size());
  bool after_unknown = false;
  for (size_t begin = 0; begin < word.size();) {
    const std::string_view character = word.substr(begin, character_size(word[begin]));
    const size_t end = begin + character.size();
    if (const auto id = find(character)) {
      parts.push_back({*id, end});
      after_unknown = false;
    } else if (options_.byte_fallback && append_bytes(character, begin, parts)) {
      after_unknown = false;
    } else if (unknown_) {
      if (after_unknown && options_.fuse_unknown) parts.pop_back();
      parts.push_back({*unknown_, end});
      after_unknown = true;
    }
    begin = end;
  }
  return parts;
}

void Bpe::merge(std::vector<Subword>& parts) const {
  // Live parts form a linked list. The queue holds (rank, left part), and may hold stale pairs.
  struct Link {
    int64_t previous;
    int64_t next;
  };
  using Candidate = std::pair<int32_t, int64_t>;
  const int64_t count = std::ssize(parts);
  std::vector<Link> links(count);
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> queue;
  const auto merge_at = [&](int64_t left) -> const Merge* {
    if (left < 0 || links[left].next == count) return nullptr;
    return find_merge(parts[left].id, parts[links[left].next].id);
  };
  const auto offer = [&](int64_t left) {
    if (const Merge* found = merge_at(left)) queue.emplace(found->rank, left);
  };

  for (int64_t i = 0; i < count; ++i) {
    links[i] = {i - 1, i + 1};
    offer(i);
  }
  while (!queue.empty()) {
    const auto [rank, left] = queue.top();
    queue.pop();
    const Merge* found = merge_at(left);
    if (found == nullptr || found->rank != rank) continue;
    const int64_t right = links[left].next;
    parts[left] = {found->result, parts[right].end};
    parts[right].id = kMergedAway;
    links[left].next = links[right].next;
    if (links[left].next < count) links[links[left].next].previous = left;
    offer(links[left].previous);
    offer(left);
  }
  std::erase_if(parts, [](const Subword& part) { return part.id == kMergedAway; });
}

}  // namespace ropesearch::text
