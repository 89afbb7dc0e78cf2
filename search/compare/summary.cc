#include "search/compare/summary.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>
#include <numeric>

#include "search/run/folder.h"
#include "search/stages/difference.h"

namespace ropesearch {
namespace {

// In nats a token. A config's rounded factors part a run from its export by less.
constexpr double kSameLoss = 1e-4;

using Losses = std::vector<double>;  // On each sample.

// One contender's: the objective's, and then those of the parts that the samples have.
using Measures = std::vector<std::pair<std::string, Losses>>;

double mean(const Losses& losses) {
  return std::reduce(losses.begin(), losses.end()) / static_cast<double>(losses.size());
}

Measures measures_of(const std::vector<PassResult>& results, const Measured& measured) {
  const auto weighed = [&](const PartWeights& weights) {
    Losses losses(results.size());
    for (size_t i = 0; i < results.size(); ++i)
      losses[i] = weights(measured.samples[i].losses(results[i]));
    return losses;
  };
  Measures measures = {{"loss", weighed(measured.weights)}};
  for (const Part part : {kText, kShortText, kNeedle}) {
    PartWeights alone;
    alone.weights[part] = 1;
    if (measured.samples.front().scored_tokens(part) > 0)
      measures.emplace_back(kPartNames[part], weighed(alone));
  }
  return measures;
}

Json difference_of(const Losses& first, const Losses& second, const Units& units) {
  const Difference difference = paired_difference(first, second, units);
  const bool same = std::ranges::equal(
      first, second, [](double one, double other) { return std::abs(one - other) < kSameLoss; });
  return {{"difference", difference.mean},
          {"low", difference.low},
          {"high", difference.high},
          {"is", same ? "equal" : judgement(difference)}};
}

Json describe(const Contender& one, const Measures& measures,
              const std::vector<PassResult>& results) {
  Json json = {{"name", one.name}};
  for (const auto& [name, losses] : measures) json[name] = mean(losses);
  FactCount facts;
  for (const PassResult& result : results) {
    facts.right += std::ranges::count(result.branches, true, &BranchResult::right);
    facts.asked += std::ssize(result.branches);
  }
  json["facts"] = {{"right", facts.right}, {"asked", facts.asked}};
  json["sample_losses"] = measures.front().second;
  if (one.spec.unfinished) json["unfinished"] = true;
  return json;
}

// What the pairs say of the best, which is the first of each of its own.
std::string headline_of(const std::string& best, const Json& pairs) {
  std::vector<std::string> clauses;
  for (const auto& [judged, words] : {std::pair{"better", "better than"},
                                      {"equal", "equal to"},
                                      {"no clear difference", "not clearly different from"}}) {
    std::vector<std::string> others;
    for (const Json& pair : pairs) {
      if (pair["first"] == best && pair["loss"]["is"] == judged) others.push_back(pair["second"]);
    }
    if (others.empty()) continue;
    const std::string last = others.back();
    others.pop_back();
    clauses.push_back(fmt::format("{} {}{}{}", words, fmt::join(others, ", "),
                                  others.empty() ? "" : " and ", last));
  }
  return fmt::format("{} is {}.", best, fmt::join(clauses, ", and "));
}

}  // namespace

Json summarise(const Lineup& lineup, const Measured& measured, const CompareRequest& request) {
  Json summary = {{"finished", !measured.results.empty()},
                  {"format_version", kFormatVersion},
                  {"headline", "The comparison is unfinished. The same command again resumes it."},
                  {"length", lineup.length},
                  {"original_length", lineup.window},
                  {"chat", request.chat.frame.has_value()},
                  {"searched_tokens_left_out", measured.searched_tokens},
                  {"notes", measured.notes},
                  {"command_line", request.command_line}};
  if (measured.results.empty()) return summary;
  std::vector<std::string> documents;
  std::vector<const Sample*> samples;
  for (const Sample& sample : measured.samples) {
    documents.push_back(sample.document);
    samples.push_back(&sample);
  }
  const Units units = choose_units(documents, kLeastComparedDocuments);
  summary.update({{"samples", samples.size()},
                  {"unit", units.name()},
                  {"units", units.count},
                  {"documents", units.documents}});
  for (int part = 0; part < kParts; ++part)
    summary["weights"][kPartNames[part]] = measured.weights.weights[part];

  const std::vector<Contender>& all = lineup.contenders;
  std::vector<Measures> measures;
  Losses means;
  for (size_t i = 0; i < all.size(); ++i) {
    measures.push_back(measures_of(measured.results[i], measured));
    means.push_back(mean(measures[i].front().second));
    if (std::isnan(means[i])) {
      throw std::runtime_error(fmt::format(
          "the loss of {} is not a number; check its weights, or try --dtype fp32 in a new --out",
          all[i].name));
    }
  }
  std::vector<size_t> order(all.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return means[i]; });
  for (auto first = order.begin(); first != order.end(); ++first) {
    Json json = describe(all[*first], measures[*first], measured.results[*first]);
    json["loss_by_position"] = mean_profile(samples, measured.results[*first]);
    summary["scalings"].push_back(std::move(json));
    for (auto second = first + 1; second != order.end(); ++second) {
      Json pair = {{"first", all[*first].name}, {"second", all[*second].name}};
      for (size_t i = 0; i < measures[*first].size(); ++i) {
        const auto& [name, losses] = measures[*first][i];
        pair[name] = difference_of(losses, measures[*second][i].second, units);
      }
      summary["pairs"].push_back(std::move(pair));
    }
  }
  summary["headline"] = headline_of(all[order.front()].name, summary["pairs"]);
  return summary;
}

}  // namespace ropesearch
