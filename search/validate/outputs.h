// A validation's files.
#pragma once

#include "eval/model/architecture.h"
#include "search/validate/validator.h"

namespace ropesearch {

// The summary that `folder` holds, or null.
Json stored_summary(const fs::path& folder);

// Returns the new summary. `previous` is the one that it replaces.
Json write_outputs(const Validator& validator, const ValidateRequest& request,
                   const Architecture& model, const Json& previous);

}  // namespace ropesearch
