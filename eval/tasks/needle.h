// Needles: facts as tokens, to plant in a text and to ask for.
#pragma once

#include <algorithm>
#include <string>
#include <vector>

#include "eval/tasks/chat.h"
#include "eval/tasks/facts.h"

namespace ropesearch {

// The acceptance tasks' wording, and so none of a search's own.
inline constexpr const char* kDefaultNeedle = "The code for {key} is {value}.";
inline constexpr int64_t kDefaultNeedles = 64;

struct Needle {
  const FactKind* kind = nullptr;
  std::vector<Token> tokens;
  // What asks for it: its own words up to the end of its value, after a question if that is wanted.
  std::vector<Token> asked;
  int64_t value_begin = 0;  // The first of those that overlaps the value.

  // It takes no more in a context, or in a branch.
  int64_t size() const { return std::max(std::ssize(tokens), std::ssize(asked)); }
};

// What one context holds.
struct NeedleRecipe {
  int64_t count = 0;                   // At most.
  std::optional<std::string> wording;  // If given, all are numbers in these words.
  std::vector<const FactKind*> kinds;  // Otherwise they take turns. All of them, if it is empty.
  int64_t tokens = INT32_MAX;          // Of all needles together, at most.
  int64_t longest = 0;                 // The tokens of one, as `fit_needles` found them.
  // If given, each is asked for by a question, and this stands between that and the answer.
  std::optional<std::string> after_question;
};

// For a wording of the user's, with its key in place: a question that its first words answer.
std::string question_about(const std::string& lead);

// Throws InputError unless `count` needles of this wording can be told apart and asked for.
void check_wording(const std::string& wording, int64_t count);

// kDefaultNeedles, or one for a wording that has no key.
int64_t default_needles(const std::optional<std::string>& wording);

// Keeps the needles to a third of `length`, or else to one, or to none if it would not fit twice.
// The result's `tokens` is near what they take, so it also bounds the questions.
NeedleRecipe fit_needles(NeedleRecipe recipe, int64_t length, const Tokenizer& tokenizer);

// At least one, unless the count is zero. Keys and values all differ, and `text` holds no value.
// Successive indices start at successive kinds. Throws InputError if no such value is found.
std::vector<Needle> draw_needles(const NeedleRecipe& recipe, int64_t index,
                                 std::span<const Token> text, const Tokenizer& tokenizer,
                                 Random& random);

}  // namespace ropesearch
