// Items: questions about a context, each in branches of its own.
#pragma once

#include <cmath>

#include "eval/acceptance/tasks.h"
#include "eval/pass/request.h"

namespace ropesearch {

struct Item {
  int64_t branch = 0;  // The question with its answer, of which only that is scored.
  int64_t decoys = 0;  // So many branches follow that one, each with a wrong answer.
  double depth = NAN;  // The user's own items have none.
  int64_t fact_begin = 0;
  int64_t alternatives = 0;  // So many follow the decoys, each with another right answer.

  // Under generation:
  std::optional<int64_t> prompt;   // The branch that generates.
  std::string question;            // What follows the context's text.
  std::vector<std::string> parts;  // What the output should contain,
  bool any_one = false;            // or one of them.

  // The branch that was answered rightly, or else the likeliest of the right ones.
  int64_t best_branch(const PassResult& result) const;
  // As RULER scores: the share of the parts that it contains, in any letter case.
  double score(const std::string& output) const;
};

struct ItemContext {
  std::string document;  // Empty unless the filler is the user's text.
  // Contexts with the same window of that text are one to an interval. By default it is its own.
  std::optional<int64_t> window;
  PassInput input;
  std::vector<Item> items;

  // Under generation, for a server. With an item's question, it is a prompt or a user's turn.
  std::string text;
  bool is_turn = false;

  // With its longest branch.
  int64_t length() const;
  // What a model that was asked that branch alone would read and then write.
  std::vector<Token> tokens_of(int64_t branch) const;
};

// How every item is put to the model.
struct Asking {
  Chat chat;
  bool generate = false;
  std::vector<Token> stop_tokens;
};

struct Layout {
  int64_t length = 0;
  bool without_facts = false;
  Asking asking;
};

// Its length is exactly the layout's. Nothing if the facts and a question do not fit. No token of
// `book` is read twice, unless it is shorter than the filler.
std::optional<ItemContext> lay_out(std::span<const Draft> drafts, const Layout& layout,
                                   std::span<const Token> book, const Tokenizer& tokenizer,
                                   Random& random);

// The branches of those items, at the position `at`.
ItemContext ask(std::span<const Draft> drafts, int64_t at, const Asking& asking,
                const Tokenizer& tokenizer);

// The question and the answer are tokenised together, and every token that overlaps the answer is
// scored.
Branch branch_of(int64_t at, const std::string& question, const std::string& answer,
                 const Tokenizer& tokenizer);

}  // namespace ropesearch
