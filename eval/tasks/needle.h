// Needles: sentences that pair a key with a random seven-digit value.
#pragma once

#include <string>
#include <vector>

#include "eval/tasks/random.h"
#include "eval/text/tokenizer.h"

namespace ropesearch {

inline constexpr const char* kDefaultNeedle = "The code for {key} is {value}.";
inline constexpr int64_t kMaxNeedles = 16;

// The loss of guessing a whole value: ln(9,000,000).
inline constexpr double kGuessLoss = 16.012735135300492;

// An instruction-tuned model's template: the context goes between the two, and the question, which
// the model completes, after both.
struct Chat {
  std::string prefix;
  std::string suffix;

  // The model's BOS, if it has one and the prefix lacks it, and the prefix.
  std::vector<Token> opening(const Tokenizer& tokenizer) const;
};

struct Needle {
  std::vector<Token> tokens;
  // The tokens that overlap the value.
  int64_t value_begin = 0;
  int64_t value_end = 0;
};

// Throws InputError unless `count` needles of this wording can be told apart and asked for.
void check_wording(const std::string& wording, int64_t count);

// Needles with different keys.
std::vector<Needle> draw_needles(const std::string& wording, int64_t count,
                                 const Tokenizer& tokenizer, Random& random);

}  // namespace ropesearch
