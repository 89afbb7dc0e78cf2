// The workers that take passes.
#pragma once

#include "eval/pass/workers.h"

namespace ropesearch {

struct Worker {
  std::string name;
  std::function<PassResult(const PassRequest&)> run;
  // Or else it shares this process's threads with the others, and leaves them nothing idle.
  bool has_own_device = true;
};

struct Executor {
  // The device's name, precision and attention path. Scores of two kinds are never used together.
  std::string kind;
  std::vector<Worker> workers;
};

std::string kind_of(const Workers& workers);

// `local` must outlive it.
Executor make_executor(const Workers& local);

}  // namespace ropesearch
