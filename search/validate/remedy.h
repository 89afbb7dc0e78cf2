// What to do after a validation: export what is ready, or remove what keeps it from being so.
#pragma once

#include "search/report/next_step.h"
#include "search/validate/findings.h"
#include "search/validate/validate.h"

namespace ropesearch {

// `decision` is that on `subject`. `family` is the model's.
NextStep next_after(const Decision& decision, const Subject& subject, const Validation& validation,
                    const ValidateRequest& request, std::string_view family);

}  // namespace ropesearch
