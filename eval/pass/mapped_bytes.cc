#include "eval/pass/mapped_bytes.h"

#include <tbb/parallel_for.h>

#include <algorithm>
#include <chrono>
#include <utility>

#include "kernels/quantisation.h"

namespace ropesearch {

MappedBytes::MappedBytes(const WeightGroups& weights) : MappedBytes(weights, 0) {
  merge({&weights.shared, 1});
}

MappedBytes::MappedBytes(const WeightGroups& weights, int64_t first_layer) {
  merge(std::span(weights.layers).subspan(first_layer));
}

void MappedBytes::merge(std::span<const std::vector<Weight>> groups) {
  using Range = std::span<const std::byte>;
  std::vector<Range> all = std::exchange(ranges_, {});
  for (const std::vector<Weight>& group : groups) {
    for (const Weight& weight : group) {
      if (!weight.quantised()) {
        all.emplace_back(weight.data, weight.bytes());
        continue;
      }
      for (const auto member : kPlanes) {
        const Plane& plane = weight.quantisation->*member;
        all.emplace_back(plane.data, plane.bytes);
      }
    }
  }
  const auto begin = [](const Range& range) { return reinterpret_cast<uintptr_t>(range.data()); };
  const auto end = [&](const Range& range) { return begin(range) + range.size(); };
  std::ranges::sort(all, {}, begin);
  for (const Range& range : all) {
    if (ranges_.empty() || begin(range) > end(ranges_.back())) {
      ranges_.push_back(range);
    } else if (Range& last = ranges_.back(); end(range) > end(last)) {
      last = {last.data(), end(range) - begin(last)};
    }
  }
}

int64_t MappedBytes::size() const {
  int64_t bytes = 0;
  for (const auto& range : ranges_) bytes += std::ssize(range);
  return bytes;
}

double MappedBytes::seconds_to_read() const {
  constexpr int64_t kPageBytes = 4096;
  const auto began = std::chrono::steady_clock::now();
  for (const auto& range : ranges_) {
    const volatile std::byte* data = range.data();
    tbb::parallel_for(int64_t{0}, std::ssize(range), kPageBytes,
                      [data](int64_t at) { [[maybe_unused]] const std::byte read = data[at]; });
  }
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
}

}  // namespace ropesearch
