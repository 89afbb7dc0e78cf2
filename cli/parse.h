// From a command's words, and the files that they name, to the values of its options.
#pragma once

#include "cli/commands.h"

namespace ropesearch::cli {

// Flags win over files, and later files over earlier ones. Throws InputError or po::error.
po::variables_map parse(const Command& command, const po::options_description& options,
                        const std::vector<std::string>& words);

}  // namespace ropesearch::cli
