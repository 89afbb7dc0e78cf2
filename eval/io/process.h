// Runs another program to its end.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace ropesearch {

struct Exited {
  int code = 0;  // Negative if a signal ended it.
  std::string output;
};

// The first word is looked for on the PATH. Nothing if it could not be started. Its standard error
// is ours.
std::optional<Exited> run_program(std::vector<std::string> words, std::string_view input = "");

}  // namespace ropesearch
