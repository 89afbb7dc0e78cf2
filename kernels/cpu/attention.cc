#include "kernels/cpu/attention.h"

#include "kernels/cpu/parallel.h"
#include "kernels/cpu/scratch.h"

namespace ropesearch::cpu {
namespace {

// A block of branch rows always meets the context in parts, and merges them in order, so that it
// does not matter whether one thread has taken them all.
constexpr int64_t kLeastKeysInPart = 2048;
constexpr int64_t kMostContextParts = 16;

// One KV head's block of queries. Part 0 is the keys of the rows' own branches, or of the context
// if they are its rows.
struct Task : AttentionBlock {
  int64_t row = 0;
  int64_t context = 0;  // The most keys of the context that a row sees.

  int64_t keys_in_part() const {
    return std::max(round_up(ceil_div(context, kMostContextParts), kBlockRows), kLeastKeysInPart);
  }
  int64_t parts() const { return 1 + ceil_div(context, keys_in_part()); }
  KeyRange context_keys(int64_t part) const {
    return part == 0 ? KeyRange{0, 0}
                     : KeyRange{(part - 1) * keys_in_part(), part * keys_in_part()};
  }
};

thread_local Scratch scratch;

}  // namespace

void attend(const ProductTasks& products, const AttentionShape& shape, const KeyMask& mask,
            Matrix queries, Matrix keys, Matrix values, Matrix out, Matrix log_sums) {
  const int64_t blocks = queries.blocks();
  const int64_t count = shape.kv_heads * blocks;
  const int64_t floats = shape.heads / shape.kv_heads * head_state_floats(shape);
  const auto task_at = [&](int64_t index) {
    // Late blocks see the most keys, so they go first and the short ones fill the gaps.
    const int64_t row = (blocks - 1 - index % blocks) * kBlockRows;
    const Matrix block = rows_of(queries, row, kBlockRows);
    const int64_t seen = keys.rows - queries.rows + row + block.rows;
    Task task{{shape, mask.slice(row, block.rows), index / blocks, block, keys.slice(0, seen),
               values.slice(0, seen)},
              row};
    for (int64_t lane = 0; lane < kBlockRows; ++lane)
      task.context = std::max(task.context, task.mask.branches.at(lane, 0).at);
    return task;
  };
  // `state_of` gives each later part in turn.
  const auto finish = [&](const Task& task, float* total, const auto& state_of) {
    for (int64_t part = 1; part < task.parts(); ++part)
      products.merge_states(shape, state_of(part), total);
    products.write_attended(shape, task.kv_head, total, out.slice(task.row, task.queries.rows),
                            log_sums.slice(task.row, task.queries.rows));
  };

  if (mask.branches.empty() || count >= 2 * threads() || threads() == 1) {
    return run_tasks(count, [&](int64_t index) {
      const Task task = task_at(index);
      float* total = scratch.floats(2 * floats);
      products.attend(task, task.context_keys(0), total);
      finish(task, total, [&](int64_t part) {
        products.attend(task, task.context_keys(part), total + floats);
        return total + floats;
      });
    });
  }
  constexpr int64_t kParts = 1 + kMostContextParts;
  float* states = scratch.floats(count * kParts * floats);
  run_tasks(count * kParts, [&](int64_t index) {
    const Task task = task_at(index / kParts);
    if (index % kParts < task.parts())
      products.attend(task, task.context_keys(index % kParts), states + index * floats);
  });
  run_tasks(count, [&](int64_t index) {
    float* total = states + index * kParts * floats;
    finish(task_at(index), total, [&](int64_t part) { return total + part * floats; });
  });
}

}  // namespace ropesearch::cpu
