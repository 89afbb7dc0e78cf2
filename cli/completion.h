// `ropesearch __complete WORD...`, which the scripts in cli/completion/ call.
#pragma once

#include "cli/commands.h"

namespace ropesearch::cli {

// Prints what the last word could become. Fails if nothing fits, and the shell then offers files.
ExitCode complete(std::vector<std::string> words);

}  // namespace ropesearch::cli
