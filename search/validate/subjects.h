// The scalings under test, and how an engine would serve each.
#pragma once

#include "search/validate/findings.h"
#include "search/validate/validate.h"

namespace ropesearch {

// The model as it is, and then each `--scaling`. Throws InputError.
std::vector<Subject> subjects_of(const ValidateRequest& request, const ModelConfig& config,
                                 const Notify& notify);

// The one that its export would be for: `--engine`, that of its search, or transformers.
const Engine& engine_for(const Subject& subject, const ValidateRequest& request);

}  // namespace ropesearch
