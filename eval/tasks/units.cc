#include "eval/tasks/units.h"

#include <map>
#include <numeric>

namespace ropesearch {

Units choose_units(std::span<const std::string> documents, int64_t least) {
  Units units;
  std::map<std::string_view, int64_t> numbers;
  for (const std::string& document : documents) {
    const auto [found, is_new] = numbers.emplace(document, std::ssize(numbers));
    if (is_new) units.documents.push_back(document);
    units.of_context.push_back(found->second);
  }
  units.by_document = std::ssize(numbers) >= least;
  units.count = units.by_document ? std::ssize(numbers) : std::ssize(documents);
  if (!units.by_document) std::iota(units.of_context.begin(), units.of_context.end(), 0);
  return units;
}

Units independent_units(int64_t count) {
  Units units{true, count, std::vector<int64_t>(count)};
  std::iota(units.of_context.begin(), units.of_context.end(), 0);
  return units;
}

}  // namespace ropesearch
