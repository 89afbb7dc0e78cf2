// What a search's verdict comes to.
#pragma once

#include "search/results/decision.h"
#include "search/results/result.h"

namespace ropesearch {

// Of the closed forms and the model as it is, the one with the lowest held-out loss. May be null.
const Comparison* best_rival(const Verdict& verdict);

// Better, no gain or, where it has no rival, not ready. `winner` names its row.
Outcome against_rivals(const Result& result, std::string_view winner);

// For one winner. Without one of that name, there is none yet.
Decision decide(const Result& result, std::string_view winner);
// For the better of the two.
Decision decide(const Result& result);

}  // namespace ropesearch
