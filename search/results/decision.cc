#include "search/results/decision.h"

#include <fmt/format.h>

#include <algorithm>
#include <array>
#include <nlohmann/json.hpp>

#include "kernels/error.h"

namespace ropesearch {
namespace {

constexpr std::array<std::string_view, 6> kOutcomes = {"unfinished", "stale",  "no_gain",
                                                       "not_ready",  "better", "ready"};
constexpr std::array<std::string_view, 10> kObstacles = {
    "none",       "retrieval",   "too_few_items", "not_measured", "only_short_lengths",
    "short_loss", "no_baseline", "not_served",    "broken",       "prompt_refused"};

template <class Enum>
Enum named(const auto& names, const std::string& name) {
  const auto found = std::ranges::find(names, name);
  if (found == names.end()) throw InputError("a stored decision has the unknown \"{}\"", name);
  return static_cast<Enum>(found - names.begin());
}

}  // namespace

std::string headline(const Decision& decision) {
  switch (decision.outcome) {
    case Outcome::unfinished:
      return "No decision yet: it has not finished.";
    case Outcome::stale:
      return "No decision: this validation is stale.";
    case Outcome::no_gain:
      return "No gain over the closed forms.";
    case Outcome::not_ready:
      return "Not ready to serve.";
    case Outcome::better:
      return "Better than the closed forms, but not ready to serve.";
    case Outcome::ready:
      break;
  }
  return fmt::format("Ready to serve up to {} tokens.", decision.length);
}

Json describe(const Decision& decision) {
  return {{"outcome", kOutcomes.at(static_cast<size_t>(decision.outcome))},
          {"length", decision.length},
          {"scaling", decision.scaling},
          {"obstacle", kObstacles.at(static_cast<size_t>(decision.obstacle))},
          {"headline", headline(decision)},
          {"reason", decision.reason}};
}

Decision read_decision(const Json& json) {
  return {named<Outcome>(kOutcomes, json.at("outcome")),
          named<Obstacle>(kObstacles, json.at("obstacle")), json.at("length"), json.at("scaling"),
          json.at("reason")};
}

bool keeps(double right, int64_t items, double score) {
  constexpr double kRounding = 1e-9;
  return right / static_cast<double>(items) + kRounding >= kKeptShare * score;
}

}  // namespace ropesearch
