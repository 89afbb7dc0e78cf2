// Finds the text that shares a long run of tokens with text that was read before.
#pragma once

#include "eval/tasks/passage.h"

namespace ropesearch {

// Time is linear in the tokens. It keeps none of them, and two to four bytes for each that is
// added.
class SeenText {
 public:
  // A shared run of this many tokens is always found, and one of under kBlock never.
  static constexpr int64_t kLongRun = 32;
  static constexpr int64_t kBlock = 24;
  // What is shorter, between two shared runs, is an edit to a copy more often than text of its own.
  static constexpr int64_t kLeastStretch = 2 * kLongRun;

  void add(std::span<const Token> tokens);

  // In order, the stretches of at least `least_length` tokens that lie between shared runs.
  std::vector<Passage> unseen(const Passage& passage, int64_t least_length) const;

 private:
  // A long run holds a whole block that starts at a multiple of this, so only those are kept.
  static constexpr int64_t kStride = kLongRun - kBlock;

  // Where the hash is, or else the free slot where it belongs.
  size_t slot_of(uint64_t hash) const;
  void insert(uint64_t hash);

  // The blocks' hashes by open addressing, with zero for a free slot. Every token is a look-up, and
  // std::unordered_set's chains cost several cache misses for each.
  std::vector<uint64_t> slots_ = std::vector<uint64_t>(2);
  size_t used_ = 0;
};

}  // namespace ropesearch
