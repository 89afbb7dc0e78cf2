// How far a model was trained, where that is not the length that its config states.
#pragma once

#include <optional>
#include <string>

#include "eval/rope/rope_config.h"

namespace ropesearch {

struct TextConfig;

struct TrainedLength {
  int64_t length = 0;
  std::string reason;  // Follows "from".
};

// Only for a model with no scaling, or a linear one: the others name their own lengths.
std::optional<TrainedLength> find_trained_length(const TextConfig& text);

RopeConfig with_trained_length(RopeConfig rope, const std::optional<TrainedLength>& trained);

// What the family's makers say of a config that states this length. It is defined in family.cc.
std::optional<TrainedLength> find_overstated(std::string_view model_type, int64_t stated);

}  // namespace ropesearch
