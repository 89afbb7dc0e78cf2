// How long a search takes, from how long its kinds of pass do.
#pragma once

#include "eval/pass/workers.h"
#include "search/stages/budget.h"

namespace ropesearch {

struct Speeds {
  double pass_seconds = 0;  // For one pass equivalent, on one device.
  // How many times as long rows on a kept context take as their arithmetic would in a pass.
  double kept_slowdown = 1;
  double gradient_slowdown = 1;
  double devices = 1;
};

// On the first worker, for about two passes. `devices` is left at one.
Speeds measure_speeds(const Workload& work, const ModelConfig& config, const Workers& workers);

// The most that the stages before the verdict take, with so many candidates.
double search_seconds(const Workload& work, int64_t evaluations, const Speeds& speeds);

// What each pass equivalent adds to the verdict.
double verdict_pass_seconds(const Speeds& speeds);

}  // namespace ropesearch
