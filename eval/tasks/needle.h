// Needles: facts as tokens, to plant in a text and to ask for.
#pragma once

#include <string>
#include <vector>

#include "eval/tasks/facts.h"
#include "eval/text/tokenizer.h"

namespace ropesearch {

// The acceptance tasks' wording, and so none of a search's own.
inline constexpr const char* kDefaultNeedle = "The code for {key} is {value}.";
inline constexpr int64_t kDefaultNeedles = 64;

// An instruction-tuned model's template: the context goes between the two, and the question, which
// the model completes, after both.
struct Chat {
  std::string prefix;
  std::string suffix;

  // The model's BOS, if it has one and the prefix lacks it, and the prefix.
  std::vector<Token> opening(const Tokenizer& tokenizer) const;
};

struct Needle {
  const FactKind* kind = nullptr;
  std::vector<Token> tokens;
  // The tokens that overlap the value.
  int64_t value_begin = 0;
  int64_t value_end = 0;
};

// What one context holds.
struct NeedleRecipe {
  int64_t count = 0;                   // At most.
  std::optional<std::string> wording;  // If given, all are numbers in these words.
  std::vector<const FactKind*> kinds;  // Otherwise they take turns. All of them, if it is empty.
  int64_t tokens = INT32_MAX;          // Of all needles together, at most.
  int64_t longest = 0;                 // The tokens of one, as `fit_needles` found them.
};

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
