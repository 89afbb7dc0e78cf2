// A search from start to end: calibration, evolution, refinement, the races and the verdict.
#pragma once

#include "search/stages/budget.h"
#include "search/stages/samples.h"

namespace ropesearch {

struct VerdictLimit {
  double passes = 0;  // The most passes of the target length that the verdict's rows may take.
  // Or else the pass equivalents that all of it may. It has one sample however few they are.
  bool counts_all = false;
};

// What every stage works with.
struct Stages : Workload {
  const ScalingRule& shipped;  // The model's own scaling.
  int64_t evaluations;
  int64_t holdout_samples;
  std::function<VerdictLimit()> verdict_limit;  // Asked when the verdict begins.
  Samples& samples;
  Journal& journal;
  Scheduler& scheduler;
  const Notify& notify;
  // Called after each generation and step, with a way to get the result so far.
  std::function<void(const std::function<Result()>&)> offer = [](const auto&) {};
  // Whether candidates that an earlier invocation scored count past `evaluations`.
  bool takes_all_recorded = true;
};

inline constexpr const char* kNanAdvice = "check the weights, or try --dtype fp32 in a new --out";

// Always starts from the beginning: what the journal holds costs nothing, and that is all there is
// to resuming. If the scheduler stops, the result is the best so far and has no verdict.
// `blank` has only the settings, the dtype and the held-out documents.
Result run_stages(const Stages& stages, Result blank = {});

}  // namespace ropesearch
