// Text to token ids, as a Hugging Face tokenizer.json defines it.
#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "eval/io/files.h"
#include "kernels/tensor.h"

namespace ropesearch {

namespace text {
struct Pipeline;
}

// Immutable once loaded: copies are cheap, and threads may share one.
class Tokenizer {
 public:
  // Reads tokenizer.json, and tokenizer_config.json if it is there. Throws InputError for any step
  // of the pipeline that is not implemented.
  explicit Tokenizer(const fs::path& folder);

  // Adds no special token. Throws InputError unless `text` is UTF-8.
  std::vector<Token> encode(std::string_view text) const;

  // For each token of encode(text), the byte offset in `text` where it ends. Never decreases.
  std::vector<size_t> token_ends(std::string_view text) const;

  // One for text that goes on from other text, and so gets no space mark put before it.
  Tokenizer midway() const;

  // With a space put into each special token that it spells, so that it is only text, to this
  // tokenizer and to a server's. Throws InputError unless it is UTF-8.
  std::string plain(std::string_view text) const;
  // One that encodes `plain` of each text.
  Tokenizer for_plain_text() const;

  enum class Special { kept, skipped };
  // An id with no token gives nothing. Throws InputError for a decoder that is not implemented.
  std::string decode(std::span<const Token> ids, Special special = Special::kept) const;

  // The token that the model's own rule puts before every sequence, if it has such a rule.
  std::optional<Token> bos() const;

 private:
  std::shared_ptr<const text::Pipeline> pipeline_;
  bool midway_ = false;
  bool plain_ = false;
};

}  // namespace ropesearch
