// A scaling as a user's JSON file gives it.
#pragma once

#include "eval/rope/rope_config.h"

namespace ropesearch {

// The file holds one dict alone, a config's rotary keys, or a whole config in the model's dialect.
// Throws InputError for a key that is unknown, missing or without effect.
RopeSettings read_scaling_file(const fs::path& path, const RopeConfig& model);

}  // namespace ropesearch
