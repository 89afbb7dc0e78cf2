// Deals a task's items out to contexts. The same items come at every length.
#pragma once

#include "eval/acceptance/items.h"
#include "search/validate/text.h"

namespace ropesearch {

// How a task is asked.
struct Grouping {
  const Task* task = nullptr;
  int64_t items = 0;
  int64_t per_context = 1;

  int64_t contexts() const { return ceil_div(items, per_context); }
};

// The arguments must outlive it.
class ContextMaker {
 public:
  ContextMaker(const ValidateRequest& request, int64_t control_length, const ValidationText& text,
               const Tokenizer& tokenizer);

  // The ways to ask a task, from the most items in a context that fit every length down to one.
  std::vector<Grouping> groupings(const Task& task) const;
  // None unless every one fits. Where the text runs out, its windows are used again with other
  // facts.
  std::vector<ItemContext> make(const Grouping& grouping, int64_t length,
                                bool without_facts = false) const;
  // Raises the limits on branches, and returns the most tokens that one context's take.
  int64_t cover(const Grouping& grouping, PassLimits& limits) const;

 private:
  std::vector<Draft> drafts(const Grouping& grouping, int64_t context) const;

  const ValidateRequest& request_;
  int64_t control_length_;
  const ValidationText& text_;
  const Tokenizer& tokenizer_;
};

}  // namespace ropesearch
