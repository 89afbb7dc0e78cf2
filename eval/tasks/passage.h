// Stretches of documents.
#pragma once

#include <span>

#include "eval/data/corpus.h"

namespace ropesearch {

// It must not outlive its document.
struct Passage {
  std::string_view document;
  std::span<const Token> tokens;
  const Document* packed = nullptr;  // The one that it lies in, if that has parts.

  int64_t size() const { return std::ssize(tokens); }
  Passage sub(int64_t first, int64_t count) const {
    return {document, tokens.subspan(first, count), packed};
  }
};

Passage passage_of(const Document& document);

int64_t tokens_in(std::span<const Passage> passages);

// Cut where packed documents meet, and each under its own name.
std::vector<Passage> parts_of(const Passage& passage);

// The document that most of it comes from.
std::string_view main_document(const Passage& passage);

// A packed document, whose parts keep their names.
Document join(std::span<const Passage> passages);

}  // namespace ropesearch
