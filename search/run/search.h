// The whole job: checks the input, opens the run folder, searches and writes the outputs.
#pragma once

#include "search/run/scheduler.h"

namespace ropesearch {

// What is about to be done. The figures are upper bounds.
struct Forecast {
  int64_t evaluations = 0;
  double search_passes = 0;  // Of the target length, by tokens.
  double verdict_passes = 0;
  double recorded_passes = 0;   // Already in the journal.
  double seconds_per_pass = 0;  // With all workers busy; extrapolated from a short pass.
};

struct Observer {
  Notify notify;
  std::function<void(const Forecast&)> forecast;
  std::function<void(const Progress&)> progress;
  Scheduler::StopRule should_stop;
};

// Returns what summary.json holds. Throws InputError before anything is written.
Json run_search(const Model& model, const SearchRequest& request, const Observer& observer);

}  // namespace ropesearch
