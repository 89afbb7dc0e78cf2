// Ministral 3's temperature on the queries, which engines look for in different places.
#pragma once

#include "search/engines/faults.h"

namespace ropesearch {

// Where the engine would run another than transformers does.
void find_temperature_faults(const Engine& engine, const Architecture& model, Findings& findings);

// Writes it where the engine reads it, if that is outside the scaling's dict.
void write_temperature(const Engine& engine, const RopeSettings& settings, Json& text_config);

}  // namespace ropesearch
