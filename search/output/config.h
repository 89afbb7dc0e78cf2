// The winners as engines read them.
#pragma once

#include "search/run/result.h"
#include "search/space/extension.h"

namespace ropesearch {

// A longrope dict. It spells the type and the attention factor in every engine's way.
Json rope_scaling(const Winners& winners, const Extension& extension);

// The model's config with that dict, and the base and both lengths at the top level.
Json portable_config(Json config, const Json& rope_scaling, const Extension& extension);

}  // namespace ropesearch
