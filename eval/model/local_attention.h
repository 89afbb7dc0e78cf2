// Gemma 4's attention: other heads in its sliding layers, and keys that later layers borrow.
#pragma once

#include "eval/model/config.h"

namespace ropesearch {

// `model` has its kinds of layers, and the config's own heads, which are the sliding layers'.
// Throws InputError.
void read_local_attention(const Fields& config, ModelConfig& model);

}  // namespace ropesearch
