#include "search/stages/method.h"

#include <algorithm>

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr std::array<std::string_view, 5> kNames = {"paper", "readjustment", "exact_evolution",
                                                    "kept_evolution", "gradients"};

}  // namespace

std::string_view name_of(Method method) { return kNames.at(static_cast<size_t>(method)); }

Method parse_method(const std::string& name) {
  const auto* found = std::ranges::find(kNames, name);
  if (found == kNames.end()) throw InputError("the run's settings name no known method: {}", name);
  return static_cast<Method>(found - kNames.begin());
}

std::string explain(Method method, bool with_gains) {
  const char* moved = with_gains ? "the factors and the head gains" : "the factors";
  if (method == Method::gradients)
    return fmt::format("evolution on kept contexts, and then gradients for {}", moved);
  if (method == Method::kept_evolution) {
    return fmt::format("evolution on kept contexts for {}, since linear attention has no gradients",
                       moved);
  }
  if (method == Method::exact)
    return "evolution on exact passes and no head gains, since a kept context does not fit";
  return method == Method::paper ? "exact passes, as in the algorithm's paper"
                                 : "the long factors are held, and only short ones are searched";
}

}  // namespace ropesearch
