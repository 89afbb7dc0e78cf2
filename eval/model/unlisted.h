// What is certain about a model whose family does not run here, from the keys that families share.
#pragma once

#include "eval/model/architecture.h"
#include "eval/model/text_config.h"

namespace ropesearch {

// Sets the rotary width and the cache's part of the size, and says why the rest is not known.
// Throws InputError for a value of the wrong type.
void read_unlisted(const TextConfig& text, Architecture& model);

}  // namespace ropesearch
