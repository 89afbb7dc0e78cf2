// The kinds of fact that a search plants. No key or wording is one of eval/acceptance's.
#pragma once

#include <array>
#include <cmath>
#include <string>

#include "eval/tasks/random.h"

namespace ropesearch {

inline constexpr int64_t kMostKeys = 1024;

struct Wording {
  const char* statement;  // With {key} and then {value}.
  const char* question;   // With {key}.
};

struct FactKind {
  std::string_view name;
  std::array<Wording, 3> wordings;
  std::string (*draw_value)(Random& random);
  double values;  // How many it draws from, all equally likely.

  // The least that a whole value can cost a model that does not see it.
  double guess_loss() const { return std::log(values); }
};

// Those that a search plants. The first is "number", whose values a user's own wording takes.
std::span<const FactKind> all_fact_kinds();
// Those of the verdict, which share no wording with the others. Only the last has values that a
// search sees: plain numbers, for a model that retrieves nothing else.
std::span<const FactKind> unseen_fact_kinds();
// Throws std::out_of_range for another name.
const FactKind& find_fact_kind(std::string_view name);

// At most kMostKeys, all different. They are single words for as long as there are enough.
std::vector<std::string> draw_keys(int64_t count, Random& random);

}  // namespace ropesearch
