// Where a checkpoint keeps a tensor, which depends on the release of transformers that saved it.
#pragma once

#include "eval/model/checkpoint.h"
#include "eval/model/config.h"

namespace ropesearch {

// `name` is the tensor's in a text model that stands alone.
std::string stored_name(const Checkpoint& checkpoint, const ModelConfig& config,
                        const std::string& name);

}  // namespace ropesearch
