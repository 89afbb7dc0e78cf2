// What is wrong with a config in every engine.
#pragma once

#include "search/engines/faults.h"

namespace ropesearch {

// Keys that contradict each other, and scalings that do nothing or work backwards.
void find_config_faults(const Architecture& model, Findings& findings);

}  // namespace ropesearch
