// Tokens such as <|endoftext|>, which are cut out of the text before it is split into words.
#pragma once

#include <array>
#include <functional>
#include <string>
#include <vector>

#include "eval/text/piece.h"
#include "kernels/tensor.h"

namespace ropesearch::text {

struct AddedToken {
  std::string content;  // not empty
  Token id = 0;
  bool single_word = false;  // does not match beside a letter or digit
  bool lstrip = false;       // takes the white space before it
  bool rstrip = false;       // takes the white space after it
};

class AddedTokens {
 public:
  AddedTokens() = default;
  explicit AddedTokens(std::vector<AddedToken> tokens);

  // Finds the leftmost, then longest, tokens. `on_token` gets the offset in `piece` where each
  // ends, and `on_text` what lies between them.
  void split(const Piece& piece, const std::function<void(Token, size_t)>& on_token,
             const Sink& on_text) const;

 private:
  const AddedToken* longest_prefix_of(std::string_view text) const;

  std::vector<AddedToken> tokens_;  // sorted by content
  std::array<bool, 256> is_first_byte_{};
};

}  // namespace ropesearch::text
