// The command to run next, with the options that the user has given before.
#pragma once

#include "eval/io/words.h"
#include "search/run/request.h"

namespace ropesearch {

struct NextStep {
  std::string advice;
  std::vector<std::string> command;  // Empty where no command would help.
};

Json describe(const NextStep& next);
NextStep read_next_step(const Json& json);

// As a shell reads it.
std::string shell_line(const std::vector<std::string>& command);

std::vector<std::string> command_of(const std::string& name, const Options& options,
                                    const std::string& positional = "");

Options only(const Options& options, Words names);
// Those that mean the same to `search` and to `validate`.
Options shared_options(const Options& options);

// Of the search that `folder` and its `settings` are of, as it was last started.
Options search_options(const fs::path& folder, const Json& settings);

// `name`, or the first of name-2, name-3... that is not there. An extension stays at the end.
std::string unused_path(const std::string& name, const std::string& extension = "");

}  // namespace ropesearch
