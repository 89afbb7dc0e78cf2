// The text that a search has read, which must reach no verdict and no validation of its result.
#pragma once

#include <optional>
#include <vector>

#include "eval/io/files.h"
#include "kernels/tensor.h"

namespace ropesearch {

using Sequences = std::vector<std::vector<Token>>;

// Of each context that the search in `run` has read or inherited, whichever format it has; not the
// held-out ones. `run` may be one of its results. Throws InputError for a sample that cannot be
// read.
Sequences searched_sequences(const fs::path& run);

// What the starting vector of the search in `run` was found on: by its `init`, or before a
// migration.
Sequences inherited_sequences(const fs::path& run, const std::optional<fs::path>& init);
// Keeps them in the run, so that its held-out text stays the same whatever becomes of `init`.
void store_inherited(const fs::path& run, const Sequences& sequences);

}  // namespace ropesearch
