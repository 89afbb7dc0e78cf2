// `check`: an engine's reading of a model folder, with the faults of its other files.
#pragma once

#include "search/engines/faults.h"

namespace ropesearch {

struct Check {
  std::string family;
  bool known = false;  // The engine's rules are known to hold for this family.
  std::optional<Reading> reading;
  std::string serve;  // Empty without a reading.
  Findings findings;
  std::optional<RopeConfig> original;  // The baseline's, or that of the model that was exported.
  bool has_gains = false;              // Over that one.
};

// Throws InputError if the folder has no usable config.
Check check_model(const fs::path& folder, const Engine& engine,
                  const std::optional<fs::path>& baseline = {});

}  // namespace ropesearch
