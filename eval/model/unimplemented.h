// What a config asks for that its family does not have here.
#pragma once

#include "eval/model/text_config.h"

namespace ropesearch {

// A message for each such key.
std::vector<std::string> find_unimplemented(const TextConfig& text);

}  // namespace ropesearch
