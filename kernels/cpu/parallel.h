// Spreads an operation's tasks over the calling thread's oneTBB arena.
#pragma once

#include <tbb/parallel_for.h>
#include <tbb/task_arena.h>

#include <algorithm>
#include <atomic>
#include <chrono>

#include "kernels/cpu/tasks.h"
#include "kernels/profile.h"

namespace ropesearch::cpu {

inline constexpr int64_t kGroupRows = kGroupBlocks * kBlockRows;

inline int64_t threads() { return tbb::this_task_arena::max_concurrency(); }

// Starts the tasks in order, so that a caller can put the long ones first. In these three, a
// profile has their time under the caller's name.
template <class Task>
void run_tasks(int64_t count, const Task& task, const char* operation = __builtin_FUNCTION()) {
  using Clock = std::chrono::steady_clock;
  Profile* profile = Profile::current();
  const Clock::time_point began = profile == nullptr ? Clock::time_point() : Clock::now();
  std::atomic<int64_t> next = 0;
  // Isolated, or a thread that waits here could start on a whole other pass.
  tbb::this_task_arena::isolate([&] {
    tbb::parallel_for(int64_t{0}, std::min(count, threads()), [&](int64_t) {
      for (int64_t index = next++; index < count; index = next++) task(index);
    });
  });
  if (profile != nullptr)
    profile->add(operation, std::chrono::duration<double>(Clock::now() - began).count());
}

// Calls task(first row) for each block.
template <class Task>
void for_blocks(Matrix matrix, const Task& task, const char* operation = __builtin_FUNCTION()) {
  run_tasks(
      matrix.blocks(), [&](int64_t block) { task(block * kBlockRows); }, operation);
}

// Calls task(first row, outputs) for each group of rows and each tile of outputs.
template <class Task>
void for_tiles(int64_t rows, int64_t outputs, int64_t tile, const Task& task,
               const char* operation = __builtin_FUNCTION()) {
  const int64_t tiles = ceil_div(outputs, tile);
  const auto run_tile = [&](int64_t index) {
    const int64_t first = index % tiles * tile;
    task(index / tiles * kGroupRows, Range{first, std::min(first + tile, outputs)});
  };
  run_tasks(ceil_div(rows, kGroupRows) * tiles, run_tile, operation);
}

inline Matrix rows_of(Matrix matrix, int64_t first, int64_t most) {
  return matrix.slice(first, std::min(most, matrix.rows - first));
}

}  // namespace ropesearch::cpu
