// What `--scaling` means.
#pragma once

#include "eval/rope/rope_config.h"

namespace ropesearch {

struct ScalingSpec {
  ScalingRule rule;
  // The length that it is meant for. Empty where it names none, as a new base does not.
  std::optional<int64_t> claimed_length;
  // The longest that its factors could serve. A config may claim more.
  int64_t supported_length = 0;
};

// Head gains depend on more of a model than its rotary embedding: see eval/model/gains_file.h.
using GainsReader = std::function<ScalingSpec(const fs::path&)>;

// `spec` is model, none, base:B, one of kClosedForms with its factor, as in yarn:4 or model+yarn:4,
// a run folder, a JSON file or a file of gains. It may end in +dca[:SIZE[:LOCAL]], and that alone
// goes on top of `model`.
ScalingSpec parse_spec(const std::string& spec, const RopeConfig& model,
                       const GainsReader& read_gains = {});

// Of a JSON file, whatever its name.
ScalingSpec read_spec(const fs::path& path, const RopeConfig& model);

// What these settings of a file stand for, in place of the model's.
ScalingSpec spec_of(const RopeSettings& settings, const RopeConfig& model);

// The file or folder that `spec` names, if it is there. Throws InputError if it is a form's name
// too.
std::optional<fs::path> path_in(const std::string& spec);

// By its name. It need not be there.
bool is_gains_file(const fs::path& path);

}  // namespace ropesearch
