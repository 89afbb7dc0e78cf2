// Lengths and second configs that override a scaling, or that it does not reach.
#pragma once

#include "search/engines/faults.h"

namespace ropesearch {

// Within the config.
void find_length_faults(const Engine& engine, const Architecture& model, const Reading& reading,
                        Findings& findings);

// In place of the folder's config.json.
bool takes_params_file(const fs::path& folder, const Engine& engine);

// In the folder's other files. One that is absent has no fault.
void find_overriding_files(const fs::path& folder, const Engine& engine, const Architecture& model,
                           const Reading& reading, Findings& findings);

}  // namespace ropesearch
