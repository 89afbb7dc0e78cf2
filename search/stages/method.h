// How a search scores what it tries.
#pragma once

#include "search/stages/request.h"

namespace ropesearch {

enum class Method {
  paper,           // Exact passes, and nothing that the algorithm's paper lacks.
  readjustment,    // Exact passes at the original length.
  exact,           // The evolution alone, on exact passes.
  kept_evolution,  // On kept contexts, with an evolution strategy in place of gradients.
  gradients,       // On kept contexts.
};

inline bool keeps_contexts(Method method) { return method >= Method::kept_evolution; }
inline bool has_limit(Method method) { return method >= Method::exact; }

// As a run's settings hold it.
std::string_view name_of(Method method);
// Throws InputError for any other name.
Method parse_method(const std::string& name);

// What is about to happen, and why.
std::string explain(Method method, bool with_gains);

}  // namespace ropesearch
