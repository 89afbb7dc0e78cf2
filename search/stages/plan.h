// What a search is about to spend, as `--dry-run` prints it.
#pragma once

#include <cstdint>
#include <string>

namespace ropesearch {

// The figures are upper bounds, and passes are pass equivalents.
struct Plan {
  int64_t documents = 0;
  int64_t search_windows = 0;
  int64_t holdout_windows = 0;
  int64_t evaluations = 0;
  int64_t passes = 0;
  int64_t verdict_passes = 0;
  int64_t recorded_passes = 0;
  int64_t workers = 0;
  int64_t useful_workers = 0;
  int64_t bytes_per_worker = 0;
  double seconds_per_pass = 0;
  double hours = 0;
  double pass_equivalents = 0;  // With the verdict.
  std::string method;
  int64_t steps = 0;           // Of both refinements.
  int64_t streamed_bytes = 0;  // In each pass.
  double streaming_hours = 0;  // Part of `hours`.

  static void fields(auto& self, auto&& visit) {
    auto& [its_documents, searched, held_out, its_evaluations, its_passes, verdict, recorded,
           its_workers, useful, bytes, seconds, its_hours, all_passes, its_method, its_steps,
           streamed, streaming] = self;
    visit("documents", its_documents);
    visit("search_windows", searched);
    visit("holdout_windows", held_out);
    visit("evaluations", its_evaluations);
    visit("passes", its_passes);
    visit("verdict_passes", verdict);
    visit("recorded_passes", recorded);
    visit("workers", its_workers);
    visit("useful_workers", useful);
    visit("bytes_per_worker", bytes);
    visit("seconds_per_pass", seconds);
    visit("hours", its_hours);
    visit("pass_equivalents", all_passes);
    visit("method", its_method);
    visit("steps", its_steps);
    visit("streamed_bytes", streamed);
    visit("streaming_hours", streaming);
  }
};

}  // namespace ropesearch
