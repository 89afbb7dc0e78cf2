// What an engine makes of a config, and where that is not what the config says.
#pragma once

#include "eval/model/outline.h"
#include "search/engines/engines.h"

namespace ropesearch {

struct Findings {
  std::vector<std::string> faults;  // It will fail, or run something else than the folder says.
  std::vector<std::string> warnings;
};

struct Reading {
  std::string type;
  double base = 0;
  int64_t original_length = 0;
  int64_t max_length = 0;
  // Once the engine is set up for `max_length`. Without factors if the config cannot be run.
  Scaling at_short;
  Scaling at_long;
  std::vector<std::string> ignored_keys;
  Findings findings;
};

// For llama.cpp, this is the reading of its converter.
Reading read_as(const Engine& engine, const Outline& model);

}  // namespace ropesearch
