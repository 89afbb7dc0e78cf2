// Items: sequences that end with a question and its answer, of which only the answer is scored.
#pragma once

#include "eval/acceptance/tasks.h"
#include "eval/tasks/sample.h"

namespace ropesearch {

struct Item {
  Sample sample;
  std::vector<Sample> decoys;  // The same with each wrong answer.
  int64_t fact_begin = 0;

  // Whether greedy decoding would write the answer, given a pass's first choices.
  bool matches(std::span<const Token> choices) const;
};

struct Layout {
  int64_t length = 0;
  double depth = 0;
  bool without_fact = false;
  Chat chat;
};

// Exactly `layout.length` tokens, or nothing if the facts and the question do not fit. `book` is
// read in a circle.
std::optional<Item> lay_out(const Draft& draft, const Layout& layout, std::span<const Token> book,
                            const Tokenizer& tokenizer, Random& random);

// RULER's JSON Lines. The answer is all of a line's `outputs`, joined by commas. Throws InputError.
std::vector<Item> read_ruler(const fs::path& path, const Chat& chat, const Tokenizer& tokenizer);

}  // namespace ropesearch
