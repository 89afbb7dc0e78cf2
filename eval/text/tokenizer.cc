#include "eval/text/tokenizer.h"

#include <algorithm>
#include <numeric>

#include "eval/io/text_stream.h"
#include "eval/text/pipeline.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

using text::Piece;
using text::Place;
using text::Subword;

// Bound the memory of the table of words already encoded.
constexpr size_t kMaxKnownWords = 100'000;
constexpr size_t kMaxKnownWordBytes = 64;

// Calls emit(id, piece, end) for each token, which stops at byte `end` of that piece.
template <class Emit>
void tokenize(const text::Pipeline& pipeline, const Piece& input, const Emit& emit) {
  // Every step relies on this, and PCRE2 reads out of bounds without it.
  require_utf8(input.bytes, "the tokenizer's input");
  text::StringMap<std::vector<Subword>> known;
  const text::Sink on_word = [&](const Piece& word) {
    const auto emit_all = [&](const std::vector<Subword>& parts) {
      for (const Subword& part : parts) emit(part.id, word, part.end);
    };
    if (const auto found = known.find(word.bytes); found != known.end()) {
      return emit_all(found->second);
    }
    std::vector<Subword> parts = pipeline.model.encode(word.bytes);
    emit_all(parts);
    if (known.size() < kMaxKnownWords && word.size() <= kMaxKnownWordBytes) {
      known.emplace(word.bytes, std::move(parts));
    }
  };
  const text::Sink on_normalized = [&](const Piece& piece) {
    pipeline.normalized_tokens.split(
        piece, [&](Token id, size_t end) { emit(id, piece, end); },
        [&](const Piece& between) { pipeline.pre_tokenizer(between, on_word); });
  };
  pipeline.raw_tokens.split(
      input, [&](Token id, size_t end) { emit(id, input, end); },
      [&](const Piece& between) { pipeline.normalizer(between, on_normalized); });
}

}  // namespace

Tokenizer::Tokenizer(const fs::path& folder)
    : pipeline_(std::make_shared<text::Pipeline>(text::read_pipeline(folder))) {}

std::vector<Token> Tokenizer::encode(std::string_view text) const {
  std::vector<Token> ids;
  const std::string changed = plain_ ? plain(text) : "";
  tokenize(*pipeline_, {plain_ ? changed : text, {}, midway_ ? Place::midway : Place::start},
           [&](Token id, const Piece&, size_t) { ids.push_back(id); });
  return ids;
}

std::vector<size_t> Tokenizer::token_ends(std::string_view text) const {
  std::vector<size_t> byte_ends(text.size());
  std::iota(byte_ends.begin(), byte_ends.end(), 1);
  std::vector<size_t> ends;
  tokenize(*pipeline_, {text, byte_ends, midway_ ? Place::midway : Place::start},
           [&](Token, const Piece& piece, size_t end) {
             // An added token can match inside white space that the one before it took.
             ends.push_back(std::max(piece.ends[end - 1], ends.empty() ? 0 : ends.back()));
           });
  return ends;
}

Tokenizer Tokenizer::midway() const {
  Tokenizer copy = *this;
  copy.midway_ = true;
  return copy;
}

std::string Tokenizer::plain(std::string_view text) const {
  require_utf8(text, "the tokenizer's input");
  std::string changed;
  pipeline_->special_tokens.split(
      {text},
      [&](Token id, size_t) {
        const std::string& spelling = pipeline_->special_contents.at(id);
        const size_t first = text::character_size(spelling.front());
        if (first < spelling.size()) changed += spelling.substr(0, first);
        changed += " " + spelling.substr(first);
      },
      [&](const Piece& between) { changed += between.bytes; });
  return changed;
}

Tokenizer Tokenizer::for_plain_text() const {
  Tokenizer copy = *this;
  copy.plain_ = true;
  return copy;
}

std::string Tokenizer::decode(std::span<const Token> ids, Special special) const {
  std::vector<std::string> tokens;
  for (const Token id : ids) {
    if (special == Special::skipped && pipeline_->special_contents.contains(id)) continue;
    if (const auto found = pipeline_->spellings.find(id); found != pipeline_->spellings.end())
      tokens.push_back(found->second);
  }
  pipeline_->decoder(tokens, midway_);
  std::string text;
  for (const std::string& token : tokens) text += token;
  return text;
}

std::optional<Token> Tokenizer::bos() const { return pipeline_->bos; }

}  // namespace ropesearch
