// Whatever answers a validation's items: our evaluator, or a server.
#pragma once

#include <cmath>

#include "eval/acceptance/items.h"
#include "eval/tasks/sample.h"

namespace ropesearch {

struct Answer {
  double score = 0;
  std::optional<double> loss;    // Of the right answer. A server gives none.
  std::optional<double> margin;  // Over the likeliest decoy.
  int64_t branch = 0;            // The right answer that it came nearest to.
  std::string output;            // If it was generated.
  std::string trouble;           // How a server refused or cut the prompt. It is then no answer.
};

struct ContextAnswers {
  std::vector<Answer> items;
  double seconds = NAN;  // The pass's, or a server's until its first token.
};

// A server runs whatever it was started with, and ignores the scaling.
struct ContextPass {
  const Scaling* scaling = nullptr;
  const ItemContext* context = nullptr;
};

// Both throw Stopped.
class Reader {
 public:
  virtual ~Reader() = default;

  virtual std::vector<ContextAnswers> ask(std::string_view stage,
                                          std::span<const ContextPass> passes) = 0;
  // For each scaling, its result on each text. Empty if it cannot score text.
  virtual std::vector<std::vector<PassResult>> score(std::string_view stage,
                                                     std::span<const Scaling> scalings,
                                                     std::span<const Sample> texts) = 0;
};

}  // namespace ropesearch
