// Answers from our own evaluator.
#pragma once

#include "search/run/scheduler.h"
#include "search/validate/reader.h"

namespace ropesearch {

class LocalReader : public Reader {
 public:
  // `scheduler` must outlive it.
  LocalReader(Scheduler& scheduler, const Tokenizer& tokenizer)
      : scheduler_(scheduler), tokenizer_(tokenizer.midway()) {}

  std::vector<ContextAnswers> ask(std::string_view stage,
                                  std::span<const ContextPass> passes) override;
  ResultTable score(std::string_view stage, std::span<const Scaling> scalings,
                    std::span<const Sample> texts) override;

 private:
  Answer answer_of(const Item& item, const PassResult& result, const Outputs& outputs) const;

  Scheduler& scheduler_;
  Tokenizer tokenizer_;
};

// Those with which the model in `folder` ends a text or a turn.
std::vector<Token> stop_tokens_of(const fs::path& folder, const Tokenizer& tokenizer);

}  // namespace ropesearch
