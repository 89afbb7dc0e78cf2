// Head gains on a quantised tensor, as a change to its scales.
#pragma once

#include "eval/model/checkpoint.h"
#include "eval/model/folding.h"

namespace ropesearch {

// Returns `gains` themselves if their tensor is not quantised. Throws InputError, with what to do,
// if its scales cannot take them.
TensorGains onto_scales(const TensorGains& gains, const Checkpoint& checkpoint);

}  // namespace ropesearch
