// A search's result for the terminal.
#pragma once

#include "search/results/result.h"

namespace ropesearch {

std::string format_summary(const Result& result);

}  // namespace ropesearch
