// What `--scaling` means.
#pragma once

#include "eval/rope/rope_config.h"

namespace ropesearch {

// `spec` is model, none, linear:F, ntk:F, dynamic:F, yarn:F, mrrope:F, base:B, a run folder or a
// JSON file. It may end in +dca[:SIZE[:LOCAL]], and that alone goes on top of `model`.
ScalingRule parse_scaling(const std::string& spec, const RopeConfig& model);

// The length that `spec` is meant for. Empty where it names none, as a new base does not.
std::optional<int64_t> claimed_length(const std::string& spec, const RopeConfig& model);

}  // namespace ropesearch
