// `bench`'s report for a terminal.
#pragma once

#include "eval/io/files.h"

namespace ropesearch::cli {

// `report` is what `--json` prints.
void print_benchmark(const Json& report);

}  // namespace ropesearch::cli
