// Where an engine's reading of a config is not what the config says.
#pragma once

#include "search/engines/reading.h"

namespace ropesearch {

struct Findings {
  std::vector<std::string> faults;  // It will fail, or run something else than the folder says.
  std::vector<std::string> warnings;
};

struct Diagnosis {
  std::optional<Reading> reading;  // Without one, there is a fault or a type that we do not know.
  Findings findings;
};

Diagnosis diagnose(const Engine& engine, const Architecture& model);

// If the engine gives the sliding layers `base`, and the model has another for them.
std::optional<std::string> find_base_fault(const Engine& engine, const Architecture& model,
                                           double base);

}  // namespace ropesearch
