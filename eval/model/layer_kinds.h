// Which token mixer each layer has, how far it sees, and whether it rotates.
#pragma once

#include "eval/model/config.h"

namespace ropesearch {

// `model` has its family, its number of layers and its attention's shape.
std::vector<LayerKind> read_layer_kinds(const Fields& config, const ModelConfig& model);

}  // namespace ropesearch
