// A validation's summary.json.
#pragma once

#include "eval/model/architecture.h"
#include "search/validate/findings.h"
#include "search/validate/validate.h"

namespace ropesearch {

// `previous` is the summary that the folder held, or null. What that says of other scalings is
// kept.
Json summarise(const Validation& validation, const ValidateRequest& request,
               const Architecture& model, const Json& previous);

// Of that summary and its earlier ones, the newest that our evaluator finished; or null.
Json newest_local(const Json& summary);

}  // namespace ropesearch
