// Refuses a config that asks for mathematics which its family does not have here.
#pragma once

#include "eval/model/text_config.h"

namespace ropesearch {

// Throws InputError, naming the key.
void refuse_unimplemented(const TextConfig& text);

}  // namespace ropesearch
