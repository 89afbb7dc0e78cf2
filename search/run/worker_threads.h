// A thread for each worker, so that one thread can hand out passes and wait for any of them.
#pragma once

#include <chrono>
#include <thread>

#include "search/run/executor.h"

namespace ropesearch {

class WorkerThreads {
 public:
  struct Outcome {
    size_t worker = 0;
    PassResult result;
    std::exception_ptr error;
  };

  explicit WorkerThreads(const std::vector<Worker>& workers);
  // A thread that is still in a pass is left to it.
  ~WorkerThreads();

  // The worker must be idle.
  void start(size_t worker, PassRequest pass);
  // Empty if no pass ends in that time.
  std::optional<Outcome> wait(std::chrono::duration<double> most);

 private:
  struct Shared;

  std::shared_ptr<Shared> shared_;
  std::vector<std::thread> threads_;
};

}  // namespace ropesearch
