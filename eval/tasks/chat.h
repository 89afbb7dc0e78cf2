// What stands around a context and its questions, for an instruction-tuned model.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "eval/chat/template.h"
#include "eval/text/tokenizer.h"

namespace ropesearch {

// It opens the user's turn, which so begins with no space that a template might trim.
inline constexpr std::string_view kInstruction = "Read the text, then answer the question.\n\n";
inline constexpr std::string_view kBeforeQuestion = "\n\n";

struct Chat {
  // The user's own: the context goes between the two, and the words that the model completes after
  // both.
  std::string prefix;
  std::string suffix;
  // In their place, the model's template. The context and a question are then the user's turn.
  std::optional<ChatFrame> frame;

  // All before the context. Without a frame, that is the model's BOS, if it has one and the prefix
  // lacks it, and the prefix.
  std::vector<Token> opening(const Tokenizer& tokenizer) const;
  bool opens_with_text() const { return frame || !prefix.empty(); }
};

}  // namespace ropesearch
