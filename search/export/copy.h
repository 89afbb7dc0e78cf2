// Copies of large files.
#pragma once

#include "eval/io/files.h"

namespace ropesearch {

// Throws InputError unless the disk of `folder` has so much free.
void require_space(const fs::path& folder, int64_t bytes);

// Each of `names` goes from one folder to the other, sharing its blocks where the file system can.
// The rest are copied only once they are known to fit, with `more_bytes` that are yet to be
// written.
void copy_files(const fs::path& from, const std::vector<fs::path>& names, const fs::path& to,
                int64_t more_bytes);

}  // namespace ropesearch
