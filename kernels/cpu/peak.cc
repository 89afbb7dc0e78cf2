#include "kernels/cpu/peak.h"

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include "kernels/cpu/tasks.h"

namespace ropesearch {

double measure_cpu_peak() {
  const int pieces = 200 * tbb::this_task_arena::max_concurrency();
  double best = 0;
  for (int trial = 0; trial < 8; ++trial) {
    std::atomic<double> flops = 0;
    const auto start = std::chrono::steady_clock::now();
    tbb::parallel_for(0, pieces, [&](int) { flops += cpu::tasks().spin(100'000); });
    const std::chrono::duration<double> elapsed = std::chrono::steady_clock::now() - start;
    best = std::max(best, flops / elapsed.count());
  }
  return best;
}

}  // namespace ropesearch
