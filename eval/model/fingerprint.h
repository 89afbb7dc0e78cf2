// Ties a run to its model.
#pragma once

#include "eval/model/model.h"

namespace ropesearch {

// A hash of all that decides the model's losses under a given scaling. It reads every weight.
std::string fingerprint(const Model& model);

}  // namespace ropesearch
