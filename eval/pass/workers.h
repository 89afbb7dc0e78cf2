// The evaluators of one process: one for each GPU, or several that share the CPU's threads.
#pragma once

#include <optional>

#include "eval/pass/forward.h"
#include "kernels/devices/devices.h"

namespace ropesearch {

struct WorkerRequest {
  DeviceRequest device;
  std::optional<int64_t> max_memory;  // Bytes on each device. By default, what is free.
};

class Workers {
 public:
  // At most `most` workers for passes within `limits`. Throws InputError if not even
  // one fits. `model` must outlive them.
  Workers(const Model& model, const WorkerRequest& request, const PassLimits& limits, int64_t most,
          const Notify& notify);

  int64_t size() const { return std::ssize(evaluators_); }
  Evaluator& front() const { return *evaluators_.front(); }
  Evaluator& operator[](int64_t index) const { return *evaluators_[index]; }
  // Of the weights that the first worker reads from their files in each pass.
  int64_t streamed_bytes() const { return streamed_bytes_; }

  // Calls `task` for 0..count-1, in parallel, starting them in order. After a task has returned
  // false or thrown, no other starts.
  void run(int64_t count, const std::function<bool(Evaluator&, int64_t index)>& task) const;

  // Calls `work` once for each worker, all at the same time, so it may wait for something.
  void run_each(const std::function<void(Evaluator&, int64_t worker)>& work) const;

 private:
  std::vector<std::unique_ptr<Evaluator>> evaluators_;
  int64_t streamed_bytes_ = 0;
};

}  // namespace ropesearch
