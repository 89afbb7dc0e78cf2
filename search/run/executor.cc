#include "search/run/executor.h"

#include <fmt/format.h>
#include <tbb/global_control.h>
#include <tbb/task_arena.h>

#include <mutex>

namespace ropesearch {
namespace {

// Each running pass has a thread of its own, and the threads that are left help them all.
class CpuThreads {
 public:
  PassResult run(Evaluator& evaluator, tbb::task_arena& arena, const PassRequest& pass) {
    count_passes(1);
    const auto end = [](CpuThreads* cpu) { cpu->count_passes(-1); };
    const std::unique_ptr<CpuThreads, decltype(end)> running(this);
    return arena.execute([&] { return evaluator.run(pass); });
  }

  const int threads = tbb::this_task_arena::max_concurrency();

 private:
  void count_passes(int change) {
    const std::lock_guard lock(mutex_);
    passes_ += change;
    limit_.reset();
    if (passes_ > 1)
      limit_.emplace(tbb::global_control::max_allowed_parallelism, threads + 1 - passes_);
  }

  std::mutex mutex_;
  int passes_ = 0;
  std::optional<tbb::global_control> limit_;
};

}  // namespace

std::string kind_of(const Workers& workers) {
  const Backend& backend = workers.front().backend();
  return fmt::format("{}, {}, {}", backend.name(), name_of(backend.dtype()),
                     backend.attention_path());
}

Executor make_executor(const Workers& local) {
  Executor executor{kind_of(local)};
  const auto cpu = std::make_shared<CpuThreads>();
  for (int64_t index = 0; index < local.size(); ++index) {
    Evaluator& evaluator = local[index];
    Worker worker{fmt::format("worker {} of rank 0", index),
                  [&evaluator](const PassRequest& pass) { return evaluator.run(pass); }};
    if (evaluator.backend().name() == "cpu") {
      worker.has_own_device = false;
      worker.run = [&evaluator, cpu, arena = std::make_shared<tbb::task_arena>(cpu->threads)](
                       const PassRequest& pass) { return cpu->run(evaluator, *arena, pass); };
    }
    executor.workers.push_back(std::move(worker));
  }
  return executor;
}

}  // namespace ropesearch
