// Whether a GGUF file was converted from the weights that are exported.
#pragma once

#include "eval/model/gguf.h"
#include "search/export/source.h"

namespace ropesearch {

// Compares the first rows of some tensors in every layer. Throws InputError if they differ by more
// than the file's type explains, and says so if it can compare no matrix.
void check_same_weights(const Gguf& gguf, const Source& source, const Notify& notify);

}  // namespace ropesearch
