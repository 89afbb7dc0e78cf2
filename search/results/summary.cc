#include "search/results/summary.h"

#include <fmt/ranges.h>

#include <nlohmann/json.hpp>

namespace ropesearch {
namespace {

Json by_part(const PartLosses& values, const PartWeights& weights) {
  Json json = Json::object();
  for (int part = 0; part < kParts; ++part) {
    if (weights.weights[part] > 0) json[kPartNames[part]] = values[part];
  }
  return json;
}

Json describe(const Entrant& winner) {
  return {{"name", winner.name},
          {"start_tokens", winner.scaling.start_tokens},
          {"attention_factor", winner.scaling.attention_factor}};
}

void add_verdict(Json& summary, const Verdict& verdict, const PartWeights& weights) {
  summary["holdout_samples"] = verdict.samples;
  summary["start_token_cost"] = 0.0;
  for (const Comparison& row : verdict.rows) {
    summary["holdout"][row.name] = row.loss;
    summary["holdout_parts"][row.name] = by_part(row.parts, weights);
    if (weights.weights[kText] > 0) summary["loss_by_position"][row.name] = row.profile;
    summary["trace"]["holdout"][row.name] = row.trace_loss;
    if (row.name == kSearched) continue;
    if (row.name == kOverall) summary["start_token_cost"] = row.difference.mean;
    summary["verdict"][row.name] = {{"difference", row.difference.mean},
                                    {"low", row.difference.low},
                                    {"high", row.difference.high},
                                    {"searched_is", judgement(row.difference)}};
  }
  summary["trace"]["samples"] = verdict.trace_samples;
  for (const auto& [evaluations, loss] : verdict.milestones) {
    summary["trace"]["milestones"].push_back({{"evaluations", evaluations}, {"loss", loss}});
  }
  summary["short_loss"] = {{"original", verdict.short_original},
                           {"short_factors", verdict.short_with_short_factors},
                           {"long_factors", verdict.short_with_long_factors}};
}

void add_curves(Json& summary, const Result& result, const Extension& extension) {
  summary["critical_pair"] = extension.critical_pair();
  if (result.winners) summary["factors"][kSearched] = result.winners->exportable.scaling.factors;
  for (const auto& [name, form] : closed_forms(extension)) {
    summary["factors"][name] = compose(extension.folded, form).factors;
  }
  summary["generations"] = Json::array();
  for (const Step& step : result.history) {
    summary["generations"].push_back(
        {{"evaluations", step.evaluations}, {"loss", step.lowest_loss}});
  }
}

std::string format_table(const Json& summary) {
  const bool several_parts = summary["weights"].size() > 1;
  std::string text = fmt::format("{:<15}{:>9}", "scaling", "loss");
  for (const auto& [part, weight] : summary["weights"].items()) {
    if (several_parts) text += fmt::format("{:>11}", part);
  }
  text += "   searched minus it [95% interval]\n";
  for (const auto& [name, loss] : summary["holdout"].items()) {
    text += fmt::format("{:<15}{:>9.4f}", name == kOverall ? "+ start tokens" : name,
                        number_or_nan(loss));
    for (const Json& part : summary["holdout_parts"][name]) {
      if (several_parts) text += fmt::format("{:>11.4f}", number_or_nan(part));
    }
    if (name != kSearched) {
      const Json& row = summary["verdict"][name];
      text += fmt::format("   {:+.4f} ", number_or_nan(row["difference"]));
      if (summary["holdout_samples"] > 1) {
        text += fmt::format("[{:+.4f}, {:+.4f}] ", number_or_nan(row["low"]),
                            number_or_nan(row["high"]));
      }
      text += row["searched_is"].get<std::string>();
    }
    text += "\n";
  }
  return text;
}

std::string format_outcome(const Json& summary) {
  std::vector<std::string> lost;
  std::vector<std::string> behind;
  for (const auto& [name, row] : summary["verdict"].items()) {
    if (name == kOverall || !(number_or_nan(row["difference"]) > 0)) continue;
    (row["searched_is"] == "worse" ? lost : behind).push_back(name);
  }
  std::string text;
  if (!lost.empty()) text += fmt::format("The search lost to {}.\n", fmt::join(lost, ", "));
  if (!behind.empty()) {
    text +=
        fmt::format("The search is behind {}, but within the noise.\n", fmt::join(behind, ", "));
  }
  const auto winner = summary["best"]["exportable"]["name"].get<std::string>();
  if (summary["holdout"].contains(winner)) {
    text += fmt::format("No candidate beat {} in the final race, so that is what was exported.\n",
                        winner);
  }
  const int64_t start_tokens = summary["best"]["overall"]["start_tokens"];
  text += start_tokens == 0
              ? "Start tokens did not help, so leaving them out costs nothing.\n"
              : fmt::format(
                    "No engine runs the best overall's {} start tokens; leaving them out "
                    "costs {:+.4f}.\n",
                    start_tokens, number_or_nan(summary["start_token_cost"]));
  return text;
}

std::string format_short_loss(const Json& summary) {
  const Json& losses = summary["short_loss"];
  const double original = number_or_nan(losses["original"]);
  const auto versus = [&](const char* key) {
    return fmt::format("{:.4f} ({:+.2f}%)", number_or_nan(losses[key]),
                       100 * (number_or_nan(losses[key]) / original - 1));
  };
  return fmt::format("Text loss at {} tokens: original {:.4f}, short factors {}, long factors {}\n",
                     summary["original_length"].get<int64_t>(), original, versus("short_factors"),
                     versus("long_factors"));
}

}  // namespace

Json summarise(const Result& result, const Extension& extension, const Json& settings) {
  Json summary = {{"finished", result.verdict.has_value()}};
  for (const char* key : {"format_version", "algorithm", "objective", "original_length",
                          "target_length", "seed", "dtype"}) {
    summary[key] = settings.at(key);
  }
  int64_t tokens = 0;
  for (const auto& [stage, count] : result.tokens) tokens += count;
  summary.update({{"evaluations", result.candidates.size()},
                  {"tokens", tokens},
                  {"tokens_by_stage", result.tokens},
                  {"seconds", result.seconds},
                  {"weights", by_part(result.weights.weights, result.weights)}});
  if (const auto& calibration = result.calibration) {
    summary["calibration"] = {{"text_loss", calibration->text_loss},
                              {"needle_loss", calibration->needle_loss},
                              {"guess_loss", calibration->guess_loss},
                              {"retrieves", calibration->retrieves()}};
  }
  if (result.winners) {
    summary["best"] = {{"exportable", describe(result.winners->exportable)},
                       {"overall", describe(result.winners->overall)}};
  }
  add_curves(summary, result, extension);
  summary["holdout"] = Json::object();
  if (result.verdict) add_verdict(summary, *result.verdict, result.weights);
  return summary;
}

std::string format_summary(const Json& summary) {
  std::string text = fmt::format(
      "{} candidates scored; {} tokens run in {:.0f} s.\n", summary["evaluations"].get<int64_t>(),
      summary["tokens"].get<int64_t>(), number_or_nan(summary["seconds"]));
  if (!summary["finished"].get<bool>()) return text;
  return text +
         fmt::format("\nHeld-out {} loss at {} tokens, on {} samples:\n\n",
                     summary["objective"].get<std::string>(),
                     summary["target_length"].get<int64_t>(),
                     summary["holdout_samples"].get<int64_t>()) +
         format_table(summary) + "\n" + format_outcome(summary) + format_short_loss(summary);
}

}  // namespace ropesearch
