// What an interval counts as one independent observation.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <vector>

namespace ropesearch {

// With fewer, an interval of an accuracy over documents would be too wide to say anything.
inline constexpr int64_t kLeastDocumentUnits = 8;

struct Units {
  // Otherwise each context is one, and the interval speaks only for these documents.
  bool by_document = false;
  int64_t count = 0;
  std::vector<int64_t> of_context;     // From 0 to count - 1.
  std::vector<std::string> documents;  // Each once, in order of appearance.

  const char* name() const { return by_document ? "document" : "context"; }
};

// `documents` has each context's. Contexts must not overlap. Documents are the unit from `least`
// on.
Units choose_units(std::span<const std::string> documents, int64_t least = kLeastDocumentUnits);

// For observations that have nothing in common.
Units independent_units(int64_t count);

}  // namespace ropesearch
