// `check`: an engine's reading of a model folder, with the faults of its other files.
#pragma once

#include "eval/io/files.h"
#include "search/engines/engines.h"

namespace ropesearch {

// docs/engines.md gives the fields. Throws InputError if the folder has no usable config.
Json check_model(const fs::path& folder, const Engine& engine);
std::string format_check(const Json& report);

}  // namespace ropesearch
