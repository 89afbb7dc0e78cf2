// The error for input that the user can correct.
#pragma once

#include <fmt/format.h>

#include <stdexcept>
#include <utility>

namespace ropesearch {

// Bad usage or input: the command exits 2. Every other exception exits 1.
class InputError : public std::runtime_error {
 public:
  template <class... Args>
  explicit InputError(fmt::format_string<Args...> format, Args&&... args)
      : std::runtime_error(fmt::format(format, std::forward<Args>(args)...)) {}
};

}  // namespace ropesearch
