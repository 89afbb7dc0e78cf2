// A validation's summary.json.
#pragma once

#include "search/validate/findings.h"
#include "search/validate/validate.h"

namespace ropesearch {

// `previous` is the summary that the folder held, or null. What that says of other scalings is
// kept.
Json summarise(const Validation& validation, const ValidateRequest& request, const Model& model,
               const Json& previous);

}  // namespace ropesearch
