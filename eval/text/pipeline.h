// What a model's tokenizer files describe, and the reader of those files.
#pragma once

#include <optional>

#include "eval/io/files.h"
#include "eval/text/added_tokens.h"
#include "eval/text/bpe.h"
#include "eval/text/decoder.h"
#include "eval/text/piece.h"

namespace ropesearch::text {

// In the order in which text passes through.
struct Pipeline {
  AddedTokens raw_tokens;
  Step normalizer;
  AddedTokens normalized_tokens;
  Step pre_tokenizer;
  Bpe model;
  std::optional<Token> bos;

  Decoder decoder;
  std::unordered_map<Token, std::string> spellings;
  std::unordered_map<Token, std::string> special_contents;
  AddedTokens special_tokens;  // As they are spelt, whatever is around them.
};

Pipeline read_pipeline(const fs::path& folder);

}  // namespace ropesearch::text
