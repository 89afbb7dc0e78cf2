#include "search/algorithms/algorithm.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "kernels/error.h"

namespace ropesearch {

std::vector<std::string_view> algorithm_names() {
  std::vector<std::string_view> names;
  for (const AlgorithmKind* kind : kAlgorithms) names.push_back(kind->name);
  return names;
}

const AlgorithmKind& find_algorithm(const std::string& name) {
  for (const AlgorithmKind* kind : kAlgorithms) {
    if (kind->name == name) return *kind;
  }
  throw InputError("--algorithm {}: expected one of {}", name, fmt::join(algorithm_names(), ", "));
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
