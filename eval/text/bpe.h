// Byte-pair encoding of one word, in time n log n.
#pragma once

#include <bitset>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kernels/tensor.h"

namespace ropesearch::text {

struct StringHash : std::hash<std::string_view> {
  using is_transparent = void;
};

// Looks a string_view up without copying it.
template <class Value>
using StringMap = std::unordered_map<std::string, Value, StringHash, std::equal_to<>>;

struct BpeOptions {
  // Stands for a character with no token. Without it, such a character is dropped.
  std::optional<std::string> unknown;
  bool fuse_unknown = false;
  bool byte_fallback = false;  // such a character is spelled <0xC3><0xA9> if those tokens exist
  bool ignore_merges = false;  // a word that is in the vocabulary is taken whole
};

struct Subword {
  Token id;
  size_t end;  // byte offset in the word
};

class Bpe {
 public:
  // Both throw InputError for a token that the vocabulary lacks. Earlier merges apply first.
  Bpe(StringMap<Token> vocabulary, const BpeOptions& options);
  void add_merge(std::string_view left, std::string_view right);

  size_t size() const { return vocabulary_.size(); }
  const StringMap<Token>& vocabulary() const { return vocabulary_; }
  std::optional<Token> find(std::string_view token) const;
  std::vector<Subword> encode(std::string_view word) const;

 private:
  struct Merge {
    int32_t rank;
    Token result;
  };

  Token require(std::string_view token) const;
  const Merge* find_merge(Token left, Token right) const;
  // The end of a stretch from `begin` that no merge can cross.
  size_t next_cut(std::string_view word, size_t begin) const;
  bool append_bytes(std::string_view character, size_t begin, std::vector<Subword>& out) const;
  std::vector<Subword> characters_of(std::string_view word) const;
  void merge(std::vector<Subword>& parts) const;

  StringMap<Token> vocabulary_;
  BpeOptions options_;
  std::optional<Token> unknown_;
  std::unordered_map<uint64_t, Merge> merges_;
  std::bitset<1 << 16> joinable_;  // The pairs of bytes that meet in some merge.
  int32_t next_rank_ = 0;
};

}  // namespace ropesearch::text
