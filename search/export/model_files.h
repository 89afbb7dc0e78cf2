// Which files of a folder are the model. A checkpoint's folder also holds an optimiser's state and
// often the data, which must not go where an export goes.
#pragma once

#include "eval/io/files.h"

namespace ropesearch {

// Relative to the folder. The config, the model card and our own record are in none.
struct ModelFileList {
  std::vector<fs::path> weights;  // The one copy that transformers would load.
  std::vector<fs::path> others;
  std::vector<std::string> left_out;
};

// Throws InputError for a shard that is missing or lies outside the folder.
ModelFileList list_model_files(const fs::path& folder);

}  // namespace ropesearch
