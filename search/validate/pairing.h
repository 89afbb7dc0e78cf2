// Served against scored: the same items' outputs from a server and from our evaluator.
#pragma once

#include "eval/io/files.h"

namespace ropesearch {

// For each scaling of the local outputs that has items in common with the server's, as
// docs/serving.md gives the fields. Both are JSON Lines that a validation wrote.
Json pair_outputs(const fs::path& scored, const fs::path& served,
                  const std::vector<std::string>& scalings);

}  // namespace ropesearch
