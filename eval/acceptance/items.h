// Items: questions about a context, each in a branch of its own, of which only the answer is
// scored.
#pragma once

#include <cmath>

#include "eval/acceptance/tasks.h"
#include "eval/pass/request.h"

namespace ropesearch {

struct Item {
  int64_t branch = 0;  // The question with its answer.
  int64_t decoys = 0;  // So many branches follow that one, each with a wrong answer.
  double depth = NAN;  // The user's own items have none.
  int64_t fact_begin = 0;
  int64_t alternatives = 0;  // So many follow the decoys, each with another right answer.

  // The branch that was answered rightly, or else the likeliest of the right ones.
  int64_t best_branch(const PassResult& result) const;
};

struct ItemContext {
  std::string document;  // Empty unless the filler is the user's text.
  // Contexts with the same window of that text are one to an interval. By default it is its own.
  std::optional<int64_t> window;
  PassInput input;
  std::vector<Item> items;

  // With its longest branch.
  int64_t length() const;
  // What a model that was asked that branch alone would read and then write.
  std::vector<Token> tokens_of(int64_t branch) const;
};

struct Layout {
  int64_t length = 0;
  bool without_facts = false;
  Chat chat;
};

// Its length is exactly the layout's. Nothing if the facts and a question do not fit. No token of
// `book` is read twice, unless it is shorter than the filler.
std::optional<ItemContext> lay_out(std::span<const Draft> drafts, const Layout& layout,
                                   std::span<const Token> book, const Tokenizer& tokenizer,
                                   Random& random);

// The branches of those items, at the position `at`.
ItemContext ask(std::span<const Draft> drafts, int64_t at, const Tokenizer& tokenizer);

// The question and the answer are tokenised together, and every token that overlaps the answer is
// scored.
Branch branch_of(int64_t at, const std::string& question, const std::string& answer,
                 const Tokenizer& tokenizer);

}  // namespace ropesearch
