// Keys of a scaling that would change nothing, though whoever wrote them expects it.
#pragma once

#include "eval/rope/settings.h"

namespace ropesearch {

// Names the first that `rule`, which was made from `dict`, does not follow. Empty if there is none.
std::string find_ignored_key(const RopeParameters& dict, const ScalingRule& rule, bool latent);

}  // namespace ropesearch
