// summary.json, and the same as a table for the terminal.
#pragma once

#include "search/results/result.h"
#include "search/space/extension.h"

namespace ropesearch {

// `settings` is settings.json.
Json summarise(const Result& result, const Extension& extension, const Json& settings);

std::string format_summary(const Json& summary);

}  // namespace ropesearch
