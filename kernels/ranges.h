// Which keys a group of queries needs, and which of them need no mask.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/scalar.h"

namespace ropesearch {

// The shortest range that holds them all.
inline KeyRange range_of_any(std::span<const KeyRange> ranges) {
  KeyRange any{INT64_MAX, 0};
  for (const KeyRange& range : ranges) {
    if (!range.empty()) any = {std::min(any.begin, range.begin), std::max(any.end, range.end)};
  }
  return any.empty() ? KeyRange{0, 0} : any;
}

inline KeyRange range_of_all(std::span<const KeyRange> ranges) {
  KeyRange all{0, INT64_MAX};
  for (const KeyRange& range : ranges)
    all = {std::max(all.begin, range.begin), std::min(all.end, range.end)};
  return all;
}

}  // namespace ropesearch
