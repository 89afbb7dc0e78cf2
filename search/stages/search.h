// The whole job: checks the input, opens the run folder, searches and writes the outputs.
#pragma once

#include "search/results/result.h"
#include "search/run/observer.h"
#include "search/stages/plan.h"
#include "search/stages/request.h"

namespace ropesearch {

// A dry run has only the plan.
struct SearchOutput {
  Plan plan;
  Result result;
  fs::path folder;  // The one that holds its files.
};

// `announce` is called before the long work. Throws InputError before anything is written.
SearchOutput run_search(const Model& model, SearchRequest request, const Observer& observer,
                        const std::function<void(const Plan&)>& announce);

}  // namespace ropesearch
