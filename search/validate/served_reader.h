// Answers from a server.
#pragma once

#include <atomic>

#include "search/validate/reader.h"
#include "search/validate/reply_log.h"

namespace ropesearch {

class ServedReader : public Reader {
 public:
  // The references must outlive it. A context's items go one after the other, so that the server's
  // cache of its prefix helps.
  ServedReader(const Endpoint& endpoint, ReplyLog& log, Tokenizer tokenizer,
               std::optional<ChatFrame> frame, int64_t concurrency, bool scores_text);

  std::vector<ContextAnswers> ask(std::string_view stage,
                                  std::span<const ContextPass> passes) override;
  std::vector<std::vector<PassResult>> score(std::string_view stage,
                                             std::span<const Scaling> scalings,
                                             std::span<const Sample> texts) override;

  // Whether some reply had no count of its prompt, so that a cut could not be seen.
  bool lacked_counts() const { return lacked_counts_; }

 private:
  ContextAnswers answer(std::string_view stage, const ItemContext& context);
  int64_t count_of(const std::string& prompt, bool is_turn) const;

  const Endpoint& endpoint_;
  ReplyLog& log_;
  Tokenizer tokenizer_;
  std::optional<ChatFrame> frame_;
  int64_t concurrency_;
  bool scores_text_;
  std::atomic<bool> lacked_counts_ = false;
};

}  // namespace ropesearch
