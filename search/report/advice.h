// What stands at the top of the terminal's output and of the page: the decision and the next step.
#pragma once

#include <nlohmann/json.hpp>

#include "search/report/next_step.h"
#include "search/results/decision.h"

namespace ropesearch {

struct Advice {
  Decision decision;
  std::vector<std::string> failures;  // Of the gates.
  std::vector<std::string> notes;
  NextStep next;
};

std::string format_advice(const Advice& advice);

// The summary.json in `folder`, and each of its `earlier` ones, with `stale` set where a scaling is
// no longer what its file holds. With `run`, so is any of its results but the one in that folder.
Json with_stale_marks(Json summary, const fs::path& folder,
                      const std::optional<fs::path>& run = {});

// Of a validation's summary, which may be null, with its stale marks.
Advice advise_on_validation(const Json& summary, const Json& settings);

bool has_validation(const fs::path& run);
// Null if there is none.
Json validation_of(const fs::path& run);

// What the newest validation of the run's file of that name says of it, if it is not stale.
std::optional<Decision> validated_decision(const fs::path& run, const char* file);

// The decision is the verdict's, until a validation of this result overrules it.
Advice advise_on_search(const fs::path& folder, const Json& settings, const Json& summary);

}  // namespace ropesearch
