// Where a folder's tokenizer does not fit its model, or cuts prompts short.
#pragma once

#include "search/engines/faults.h"

namespace ropesearch {

// `length` is the longest input that the engine takes. A file that is absent has no fault.
void find_tokenizer_faults(const fs::path& folder, int64_t vocabulary, int64_t length,
                           Findings& findings);

}  // namespace ropesearch
