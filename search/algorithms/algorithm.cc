#include "search/algorithms/algorithm.h"

#include <algorithm>
#include <cmath>

#include "kernels/error.h"

namespace ropesearch {

const AlgorithmKind& find_algorithm(const std::string& name) {
  for (const AlgorithmKind* kind : {&kAuto, &kLongRope, &kLongRope2}) {
    if (kind->name == name) return *kind;
  }
  throw InputError("--algorithm {}: expected auto, longrope or longrope2", name);
}

std::vector<int64_t> ranking(std::span<const double> losses) {
  std::vector<int64_t> order;
  for (int64_t i = 0; i < std::ssize(losses); ++i) {
    if (!std::isnan(losses[i])) order.push_back(i);
  }
  std::ranges::stable_sort(order, {}, [&](int64_t i) { return losses[i]; });
  return order;
}

}  // namespace ropesearch
