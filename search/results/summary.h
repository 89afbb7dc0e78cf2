// summary.json.
#pragma once

#include "search/results/result.h"
#include "search/space/extension.h"

namespace ropesearch {

Json summarise(const Result& result, const Extension& extension);

// What `format_summary` and `decide` need of the finished result in `folder`. Throws InputError.
Result read_summary(const fs::path& folder);
Result parse_summary(const Json& summary, const Json& settings, const fs::path& folder);

}  // namespace ropesearch
