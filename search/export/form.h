// The form in which an engine takes a scaling, and the refusal where that cannot hold it.
#pragma once

#include "search/export/source.h"
#include "search/space/yarn.h"

namespace ropesearch {

// Throws InputError unless the engine is known to run a scaling for the model's family.
Form choose_form(const ExportRequest& request, const Source& source);

// Throws InputError, with the way out.
[[noreturn]] void refuse(const ExportRequest& request, const Source& source,
                         const std::string& why);

// Refuses a scaling that is not a YaRN which the engine runs.
YarnFit as_yarn(const ExportRequest& request, const Source& source);

}  // namespace ropesearch
