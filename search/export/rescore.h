// Scores the folder that an export with head gains has written.
#pragma once

#include "search/export/source.h"

namespace ropesearch {

// Compares it with the source under the unrounded gains, both under their long factors. Throws if
// they differ by more than rounding explains.
Rescored rescore(const Source& source, const fs::path& written, const WorkerRequest& workers,
                 const Notify& notify);

}  // namespace ropesearch
