// The scaling that an engine makes of a config.
#pragma once

#include "eval/model/architecture.h"
#include "search/engines/engines.h"

namespace ropesearch {

struct Reading {
  RopeType type = RopeType::plain;
  double base = 0;
  int64_t original_length = 0;
  int64_t max_length = 0;
  // Once the engine is set up for `max_length`.
  Scaling at_short;
  Scaling at_long;
  std::vector<std::string> ignored_keys;
};

// Reads every key that any engine does, so its reading is what the config says.
extern const Engine kLiteral;

// The dict that the engine looks at.
RopeParameters dict_for(const Engine& engine, const RopeSettings& settings);

// For llama.cpp, this is the reading of its converter. Throws InputError for settings that cannot
// be run.
Reading read_as(const Engine& engine, const Architecture& model);

}  // namespace ropesearch
