#include "eval/tasks/chat.h"

namespace ropesearch {

std::vector<Token> Chat::opening(const Tokenizer& tokenizer) const {
  if (frame) return tokenizer.encode(frame->before + std::string(kInstruction));
  std::vector<Token> tokens = tokenizer.encode(prefix);
  const std::optional<Token> bos = tokenizer.bos();
  if (bos && (tokens.empty() || tokens.front() != *bos)) tokens.insert(tokens.begin(), *bos);
  return tokens;
}

}  // namespace ropesearch
