// The whole job: checks the input, opens the run folder, searches and writes the outputs.
#pragma once

#include "search/run/observer.h"
#include "search/stages/request.h"

namespace ropesearch {

// Returns what summary.json holds, or for a dry run the plan, which `announce` gets in either case.
// Throws InputError before anything is written.
Json run_search(const Model& model, const SearchRequest& request, const Observer& observer,
                const std::function<void(const Json& plan)>& announce);

}  // namespace ropesearch
