// A short list of words, written as one string so that tables stay constant and readable.
#pragma once

#include <fmt/format.h>

#include <string>
#include <string_view>

namespace ropesearch {

struct Words {
  std::string_view text;  // Separated by spaces.

  bool has(std::string_view word) const {
    return fmt::format(" {} ", text).find(fmt::format(" {} ", word)) != std::string::npos;
  }
};

}  // namespace ropesearch
