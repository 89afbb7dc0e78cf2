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
  std::optional<int64_t> reach;  // Of the scaling, where the engine accepts longer inputs.
  // Once the engine is set up for `length()`.
  Scaling at_short;
  Scaling at_long;
  std::vector<std::string> ignored_keys;

  // The longest input to serve.
  int64_t length() const { return reach.value_or(max_length); }
};

// Reads every key that any engine does, so its reading is what the config says.
extern const Engine kLiteral;

bool reads_scaling(const Engine& engine, const Architecture& model);
// At its top level.
bool states_base(const Architecture& model);

// The dict that the engine looks at.
RopeParameters dict_for(const Engine& engine, const Architecture& model);

// For llama.cpp, this is the reading of its converter. Throws InputError for settings that cannot
// be run.
Reading read_as(const Engine& engine, const Architecture& model);

}  // namespace ropesearch
