// What `--scaling` means.
#pragma once

#include "eval/rope/rope_config.h"

namespace ropesearch {

struct ScalingSpec {
  ScalingRule rule;
  // The length that it is meant for. Empty where it names none, as a new base does not.
  std::optional<int64_t> claimed_length;
};

// Head gains depend on more of a model than its rotary embedding: see eval/model/gains_file.h.
using GainsReader = std::function<ScalingSpec(const fs::path&)>;

// `spec` is model, none, linear:F, ntk:F, dynamic:F, yarn:F, mrrope:F, tailspline:F, base:B, a run
// folder, a JSON file or a file of gains. It may end in +dca[:SIZE[:LOCAL]], and that alone goes on
// top of `model`.
ScalingSpec parse_spec(const std::string& spec, const RopeConfig& model,
                       const GainsReader& read_gains = {});
ScalingRule parse_scaling(const std::string& spec, const RopeConfig& model);

// What these settings of a file stand for, in place of the model's.
ScalingSpec spec_of(const RopeSettings& settings, const RopeConfig& model);

// The file or folder that `spec` names, if it is there.
std::optional<fs::path> path_in(const std::string& spec);

// By its name. It need not be there.
bool is_gains_file(const fs::path& path);

}  // namespace ropesearch
