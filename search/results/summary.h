// summary.json, and the same as a table for the terminal.
#pragma once

#include "search/results/result.h"
#include "search/space/extension.h"

namespace ropesearch {

Json summarise(const Result& result, const Extension& extension);

std::string format_summary(const Result& result);

}  // namespace ropesearch
