#include "eval/pass/workers.h"

#include <fmt/format.h>
#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <future>

#include "eval/pass/mapped_bytes.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/host_memory.h"

namespace ropesearch {
namespace {

// A GPU's worker mostly waits, so it has a thread of its own whatever `--threads` says.
void on_own_threads(int64_t count, const std::function<void(int64_t)>& work) {
  std::vector<std::future<void>> running(count);
  for (int64_t i = 0; i < count; ++i) running[i] = std::async(std::launch::async, work, i);
  for (auto& result : running) result.get();
}

}  // namespace

Workers::Workers(const Model& model, const WorkerRequest& request, const PassLimits& limits,
                 int64_t most, const Notify& notify) {
  const auto limit = [&](const Backend& backend) {
    return std::min(backend.free_bytes(), request.max_memory.value_or(INT64_MAX));
  };
  auto gpus = open_gpus(request.device, model.config.attention, notify);
  if (gpus.empty()) {
    const Dtype dtype = request.device.dtype.value_or(Dtype::f32);
    const auto cpu = make_cpu_backend(dtype);
    const int64_t bytes = limit(*cpu);
    const MemoryPlan plan = plan_memory(model, *cpu, limits, bytes);
    const int64_t weights = MappedBytes(model.weights).size();
    // The file cache drops the pages used longest ago, which are those that a pass needs next.
    if (weights + plan.total_bytes() > bytes) streamed_bytes_ = weights;
    // Whole passes side by side need no synchronisation, and threads with none left help the
    // others. The weights, and at least half the memory, are left to the file cache.
    const int64_t count = std::min({most, int64_t{tbb::this_task_arena::max_concurrency()},
                                    std::min(bytes / 2, bytes - weights) / plan.total_bytes()});
    do {
      evaluators_.push_back(std::make_unique<Evaluator>(model, make_cpu_backend(dtype), plan));
    } while (size() < count);
  } else {
    evaluators_.resize(std::min(most, std::ssize(gpus)));
    // Half stays free for the file cache that holds the weights.
    const int64_t host_share = free_host_bytes() / 2 / request.device.shares / size();
    on_own_threads(size(), [&](int64_t i) {
      const MemoryPlan plan = plan_memory(model, *gpus[i], limits, limit(*gpus[i]), host_share);
      evaluators_[i] = std::make_unique<Evaluator>(model, std::move(gpus[i]), plan);
    });
    streamed_bytes_ = MappedBytes(model.weights, front().plan().resident_layers).size();
  }
  const Backend& backend = front().backend();
  const MemoryPlan& plan = front().plan();
  std::string line = fmt::format("Device: {}, {}, {} attention; {} worker{} of {}", backend.name(),
                                 name_of(backend.dtype()), backend.attention_path(), size(),
                                 size() == 1 ? "" : "s", format_bytes(plan.total_bytes()));
  if (const int64_t streamed = model.config.layers - plan.resident_layers; streamed > 0) {
    line += fmt::format(", streaming {} layers", streamed);
  } else if (streamed_bytes_ > 0) {
    line += ", streaming the weights";
  }
  if (plan.host_contexts() > 0)
    line += fmt::format(", with {} of {} kept contexts in host memory", plan.host_contexts(),
                        limits.kept_contexts);
  notify(line);
}

void Workers::run_each(const std::function<void(Evaluator&, int64_t)>& work) const {
  // Each gets an equal share of the CPU's threads.
  const int threads =
      std::max(tbb::this_task_arena::max_concurrency() / static_cast<int>(size()), 1);
  on_own_threads(size(), [&](int64_t i) {
    tbb::task_arena(threads).execute([&] { work(*evaluators_[i], i); });
  });
}

void Workers::run(int64_t count, const std::function<bool(Evaluator&, int64_t)>& task) const {
  std::atomic<int64_t> next = 0;
  const auto work = [&](int64_t worker) {
    try {
      for (int64_t index = next++; index < count; index = next++) {
        if (!task(*evaluators_[worker], index)) next = count;
      }
    } catch (...) {
      next = count;
      throw;
    }
  };
  const int64_t used = std::min(count, size());
  if (front().backend().name() == "cpu") {
    tbb::parallel_for(int64_t{0}, used, work, tbb::simple_partitioner());
  } else {
    on_own_threads(used, work);
  }
}

}  // namespace ropesearch
