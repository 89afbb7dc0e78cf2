#include "eval/pass/kept.h"

#include <algorithm>

#include "kernels/cpu/host_memory.h"

namespace ropesearch {
namespace {

// Streamed layers may have taken the host's memory since the plan was made.
Buffer allocate_on_host(Backend& backend, int64_t bytes) {
  check_lockable(bytes, "a kept context", "use a shorter length");
  return backend.allocate_pinned(bytes);
}

}  // namespace

KeptContext::KeptContext(Backend& backend, int64_t bytes, bool on_host)
    : backend_(&backend),
      memory_(on_host ? allocate_on_host(backend, bytes) : backend.allocate(bytes)),
      on_host_(on_host) {}

void KeptContext::save(int64_t layer, const std::vector<Region>& regions) {
  starts_.resize(layer + 1);
  int64_t offset = starts_.back();
  for (const auto& [data, bytes] : regions) {
    std::byte* kept = memory_.get() + std::exchange(offset, offset + bytes);
    if (bytes == 0) continue;
    if (on_host_) {
      backend_->download(data, {kept, static_cast<size_t>(bytes)});
    } else {
      backend_->copy(data, kept, bytes);
    }
  }
  starts_.push_back(offset);
}

void KeptContext::restore(int64_t layer, const std::vector<Region>& regions) const {
  int64_t offset = starts_.at(layer);
  for (const auto& [data, bytes] : regions) {
    const std::byte* kept = memory_.get() + std::exchange(offset, offset + bytes);
    if (bytes == 0) continue;
    if (on_host_) {
      backend_->upload({kept, static_cast<size_t>(bytes)}, data);
    } else {
      backend_->copy(kept, data, bytes);
    }
  }
}

KeptContexts::KeptContexts(Backend& backend, const MemoryPlan& plan) {
  for (int64_t index = 0; index < plan.limits.kept_contexts; ++index) {
    places_.emplace_back(backend, plan.kept_bytes, index >= plan.resident_contexts);
  }
}

KeptContext& KeptContexts::place_for(const Context& context) {
  auto place = std::ranges::find_if(
      places_, [&](const KeptContext& kept) { return kept.context == context; });
  if (place == places_.end()) {
    place = std::ranges::min_element(places_, {}, &KeptContext::last_use);
    place->context.reset();
  }
  place->last_use = ++uses_;
  return *place;
}

}  // namespace ropesearch
