// search.h5. docs/formats.md gives its layout.
#pragma once

#include "search/results/result.h"

namespace ropesearch {

// The file's bytes. It is built in memory: HDF5's own writes are not safe against a kill, and its
// locks fail on many cluster file systems. `settings` and `config` are those files' texts.
std::string hdf5_image(const Result& result, int64_t layers, const std::string& settings,
                       const std::string& config);

}  // namespace ropesearch
