// Counts as users write them on a command line.
#pragma once

#include <charconv>
#include <string>

#include "kernels/error.h"

namespace ropesearch {

// A whole number with an optional k, M or G (powers of 1024), within the option `name`.
inline int64_t parse_count(const std::string& name, const std::string& written, int64_t least,
                           int64_t most) {
  const char* end = written.data() + written.size();
  int64_t number = 0;
  const auto [rest, error] = std::from_chars(written.data(), end, number);
  const size_t unit = std::string_view("kmg").find(static_cast<char>(std::tolower(*rest)));
  const bool scaled = rest + 1 == end && unit != std::string_view::npos;
  const int64_t scale = scaled ? int64_t{1024} << (10 * unit) : 1;
  if (error != std::errc() || (rest != end && !scaled) || number < 0 || number > most / scale ||
      number * scale < least) {
    throw InputError("--{} {}: expected a whole number from {} to {}, such as 16 or 128k", name,
                     written, least, most);
  }
  return number * scale;
}

}  // namespace ropesearch
