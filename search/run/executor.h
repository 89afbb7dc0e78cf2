// Passes, and the workers that take them.
#pragma once

#include "eval/pass/workers.h"
#include "eval/tasks/sample.h"

namespace ropesearch {

struct Pass {
  const Scaling* scaling = nullptr;
  const Sample* sample = nullptr;
};

struct Outcome {
  PartLosses losses{};
  std::vector<float> details;  // What the sample's `detail` asks for.
  double seconds = 0;          // Of the pass alone.
};

Outcome run_pass(Evaluator& evaluator, const Pass& pass);

// One worker.
struct Scorer {
  std::string name;
  std::function<Outcome(const Pass&)> score;
};

struct Executor {
  // The device's name, precision and attention path. Scores of two kinds are never ranked together.
  std::string kind;
  // Calls `work` for 0..count-1, in parallel and starting in order, until a call returns false.
  std::function<void(int64_t count, const std::function<bool(const Scorer&, int64_t)>& work)> run;
};

std::string kind_of(const Workers& workers);

// Each worker takes the next pass as soon as it is free. The `others` only wait, each on a thread
// of its own. `local` may be null, and must outlive the executor.
Executor make_executor(std::string kind, const Workers* local, std::vector<Scorer> others);

}  // namespace ropesearch
