// What llama.cpp does with a GGUF file.
#pragma once

#include "search/engines/check.h"

namespace ropesearch {

struct GgufModel {
  Architecture shape;  // Without rotary settings. Its `model_type` is llama.cpp's name.
  RopeConfig rope;
  Reading reading;
  bool known = false;  // The rules for its architecture have been read.
  Findings findings;
};

// Both throw InputError for a file that is damaged, or of no language model.
GgufModel read_gguf_model(const fs::path& path);
Check check_gguf(const fs::path& path);

}  // namespace ropesearch
