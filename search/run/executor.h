// The workers that take passes.
#pragma once

#include "eval/pass/workers.h"

namespace ropesearch {

struct Worker {
  std::string name;
  std::function<PassResult(const PassRequest&)> run;
};

struct Executor {
  using Work = std::function<bool(const Worker&, int64_t)>;

  // The device's name, precision and attention path. Scores of two kinds are never ranked together.
  std::string kind;
  // Calls `work` for 0..count-1, in parallel and starting in order, until a call returns false.
  std::function<void(int64_t count, const Work& work)> run;
  // The same on one worker, which is always the same one.
  std::function<void(int64_t count, const Work& work)> run_on_first;
};

std::string kind_of(const Workers& workers);

// Each worker takes the next pass as soon as it is free. The `others` only wait, each on a thread
// of its own. `local` may be null, and must outlive the executor.
Executor make_executor(std::string kind, const Workers* local, std::vector<Worker> others);

}  // namespace ropesearch
