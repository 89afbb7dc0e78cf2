// How long an input an engine accepts, and how long a one a config is meant for.
#pragma once

#include "eval/model/architecture.h"
#include "search/engines/engines.h"

namespace ropesearch {

// Whether the type's formula has one. Those that lack it stretch max_position_embeddings.
bool has_original_length(RopeType type);
int64_t times(int64_t length, double factor);

// Each of these needs a config with max_position_embeddings. `dict` is the one that the engine
// looks at.

// The key that the engine takes its length from, with its value.
std::pair<std::string_view, int64_t> stated_length(const Engine& engine, const Architecture& model);
int64_t longest_accepted(const Engine& engine, const Architecture& model,
                         const RopeParameters& dict);
// How far the scaling goes, if there is one.
std::optional<int64_t> reach_of(const Architecture& model, const RopeParameters& dict);

}  // namespace ropesearch
