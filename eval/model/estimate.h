// The size of a model whose family does not run here, from the keys that most families share.
#pragma once

#include "eval/model/size.h"
#include "eval/model/text_config.h"

namespace ropesearch {

// Both throw InputError for a config without those keys.
int64_t estimate_rotary_width(const TextConfig& text);
ModelSize estimate_size(const TextConfig& text);

}  // namespace ropesearch
