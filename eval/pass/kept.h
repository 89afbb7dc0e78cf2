// The contexts that an evaluator keeps, on its device or in host memory.
#pragma once

#include "eval/pass/plan.h"

namespace ropesearch {

// One context's regions, layer after layer.
class KeptContext {
 public:
  KeptContext(Backend& backend, int64_t bytes, bool on_host);

  // Layers are saved in order, and restored in any.
  void save(int64_t layer, const std::vector<Region>& regions);
  void restore(int64_t layer, const std::vector<Region>& regions) const;

  std::optional<Context> context;  // Absent unless it has been read to its end.
  int64_t last_use = 0;

 private:
  Backend* backend_;
  Buffer memory_;
  bool on_host_;
  std::vector<int64_t> starts_{0};  // Of each saved layer, and of the next.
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
