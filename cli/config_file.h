// The INI files of --config.
#pragma once

#include <boost/program_options/option.hpp>

#include "cli/commands.h"

namespace ropesearch::cli {

inline constexpr size_t kMaxConfigBytes = 1 << 20;

// The options that the file has for `command`, and it says which it leaves to other commands.
// Throws InputError, naming the line, for bad syntax and for a key that no command has.
std::vector<po::option> read_config(const fs::path& path, const Command& command);

}  // namespace ropesearch::cli
