// JSON text to values, in time and memory that are linear below stated limits.
#pragma once

#include "eval/io/files.h"

namespace ropesearch {

// Of one JSON file or row. A string, a key, a list or an object takes the room of four numbers.
inline constexpr size_t kMaxJsonNumbers = size_t{16} << 20;

// As parse_json, but it takes the NaN and Infinity that Python writes.
Json parse_json_row(std::string_view text, const std::string& source);

// Calls `visit` with each item of the JSON array `text` as soon as it is read, until that returns
// false. The limits hold for each item.
void parse_json_items(std::string_view text, const std::string& source,
                      const std::function<bool(const Json&)>& visit);

}  // namespace ropesearch
