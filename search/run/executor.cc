#include "search/run/executor.h"

#include <fmt/format.h>

#include <atomic>
#include <future>

namespace ropesearch {
namespace {

Worker local_worker(Evaluator& evaluator) {
  return {"a worker of rank 0", [&](const PassRequest& pass) { return evaluator.run(pass); }};
}

}  // namespace

std::string kind_of(const Workers& workers) {
  const Backend& backend = workers.front().backend();
  return fmt::format("{}, {}, {}", backend.name(), name_of(backend.dtype()),
                     backend.attention_path());
}

Executor make_executor(std::string kind, const Workers* local, std::vector<Worker> others) {
  auto run_on_first = [first = local != nullptr ? local_worker(local->front()) : others.at(0)](
                          int64_t count, const auto& work) {
    for (int64_t index = 0; index < count && work(first, index);) ++index;
  };
  auto run = [local, others = std::move(others)](int64_t count, const auto& work) {
    std::atomic<int64_t> next = 0;
    const auto take_one = [&](const Worker& worker) {
      try {
        const int64_t index = next++;
        if (index < count && work(worker, index)) return true;
      } catch (...) {
        next = count;
        throw;
      }
      next = count;
      return false;
    };
    std::vector<std::future<void>> running(std::min(count, std::ssize(others)));
    for (size_t i = 0; i < running.size(); ++i) {
      running[i] = std::async(std::launch::async, [&, i] {
        while (take_one(others[i])) continue;
      });
    }
    if (local != nullptr) {
      local->run(count,
                 [&](Evaluator& evaluator, int64_t) { return take_one(local_worker(evaluator)); });
    }
    for (auto& result : running) result.get();
  };
  return {std::move(kind), std::move(run), std::move(run_on_first)};
}

}  // namespace ropesearch
