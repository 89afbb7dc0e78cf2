// The contexts that an evaluator keeps, on its device or in host memory.
#pragma once

#include "eval/pass/plan.h"

namespace ropesearch {

// One context's regions, layer after layer.
class KeptContext {
 public:
  KeptContext(Backend& backend, int64_t bytes, bool on_host);

  // Each copies the regions at `offset`, and returns the offset after them.
  int64_t save(const std::vector<Region>& regions, int64_t offset) const;
  int64_t restore(const std::vector<Region>& regions, int64_t offset) const;

  std::optional<Context> context;  // Absent unless it has been read to its end.
  int64_t last_use = 0;

 private:
  Backend* backend_;
  Buffer memory_;
  bool on_host_;
};

// It takes all its memory when it is made; `backend` must outlive it.
class KeptContexts {
 public:
  KeptContexts(Backend& backend, const MemoryPlan& plan);

  // The place that holds `context`, or else the one that was used longest ago, emptied.
  KeptContext& place_for(const Context& context);

 private:
  std::vector<KeptContext> places_;
  int64_t uses_ = 0;
};

}  // namespace ropesearch
