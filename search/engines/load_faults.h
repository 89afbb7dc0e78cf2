// Configs that an engine refuses, or fails on.
#pragma once

#include "search/engines/faults.h"

namespace ropesearch {

void find_load_faults(const Engine& engine, const Architecture& model, Findings& findings);

// The dict's type, if the engine may well run it and we have no formula for it.
std::optional<std::string> unmodelled_type(const Engine& engine, const Architecture& model);

}  // namespace ropesearch
