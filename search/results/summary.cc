#include "search/results/summary.h"

#include <fmt/ranges.h>

#include "eval/io/serialise.h"
#include "kernels/error.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

Json by_part(const PartLosses& values, const PartWeights& weights) {
  Json json = Json::object();
  for (int part = 0; part < kParts; ++part) {
    if (weights.weights[part] > 0) json[kPartNames[part]] = values[part];
  }
  return json;
}

Json describe(const Trial& winner) {
  return {{"name", winner.name},
          {"start_tokens", winner.scaling.start_tokens},
          {"attention_factor", winner.scaling.attention_factor}};
}

Json describe(const Retrieval& retrieval) {
  return {{"needle_loss", retrieval.needle_loss},
          {"guess_loss", retrieval.guess_loss},
          {"retrieves", retrieval.retrieves()}};
}

double start_token_cost(const Verdict& verdict) {
  const auto overall = std::ranges::find(verdict.rows, kOverall, &Comparison::name);
  return overall == verdict.rows.end() ? 0 : overall->difference.mean;
}

void add_verdict(Json& summary, const Verdict& verdict, const PartWeights& weights) {
  summary["holdout_samples"] = verdict.samples;
  summary["holdout_unit"] = verdict.units.name();
  summary["holdout_units"] = verdict.units.count;
  summary["holdout_documents"] = verdict.units.documents;
  summary["start_token_cost"] = start_token_cost(verdict);
  for (const Comparison& row : verdict.rows) {
    summary["holdout"][row.name] = row.loss;
    summary["holdout_parts"][row.name] = by_part(row.parts, weights);
    if (weights.weights[kText] > 0) summary["loss_by_position"][row.name] = row.profile;
    summary["trace"]["holdout"][row.name] = row.trace_loss;
    if (row.name == kSearched) continue;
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

PartLosses read_parts(const Json& json) {
  PartLosses values{};
  for (int part = 0; part < kParts; ++part)
    values[part] = number_or_nan(json.value(kPartNames[part], Json(0)));
  return values;
}

Trial read_winner(const Json& json) { return {json.at("name"), deserialise<Scaling>(json)}; }

Verdict read_verdict(const Json& summary) {
  const Json& brief = summary.at("short_loss");
  Verdict verdict{.samples = summary.at("holdout_samples"),
                  .units = {.by_document = summary.value("holdout_unit", "") == "document",
                            .count = summary.value("holdout_units", 0),
                            .documents = summary.value("holdout_documents", Units{}.documents)},
                  .short_original = number_or_nan(brief.at("original")),
                  .short_with_short_factors = number_or_nan(brief.at("short_factors")),
                  .short_with_long_factors = number_or_nan(brief.at("long_factors"))};
  for (const auto& [name, loss] : summary.at("holdout").items()) {
    verdict.rows.push_back(
        {name, number_or_nan(loss), read_parts(summary.at("holdout_parts").at(name))});
    if (name == kSearched) continue;
    const Json& row = summary.at("verdict").at(name);
    verdict.rows.back().difference = {number_or_nan(row.at("difference")),
                                      number_or_nan(row.at("low")), number_or_nan(row.at("high"))};
  }
  return verdict;
}

std::string format_table(const Verdict& verdict, const PartWeights& weights) {
  std::vector<int> parts;
  for (int part = 0; part < kParts; ++part) {
    if (weights.weights[part] > 0) parts.push_back(part);
  }
  if (parts.size() == 1) parts.clear();
  std::string text = fmt::format("{:<15}{:>9}", "scaling", "loss");
  for (const int part : parts) text += fmt::format("{:>11}", kPartNames[part]);
  text += "   searched minus it [95% interval]\n";
  for (const Comparison& row : verdict.rows) {
    text +=
        fmt::format("{:<15}{:>9.4f}", row.name == kOverall ? "+ start tokens" : row.name, row.loss);
    for (const int part : parts) text += fmt::format("{:>11.4f}", row.parts[part]);
    if (row.name != kSearched) {
      const Difference& difference = row.difference;
      text += fmt::format("   {:+.4f} ", difference.mean);
      if (verdict.samples > 1)
        text += fmt::format("[{:+.4f}, {:+.4f}] ", difference.low, difference.high);
      text += judgement(difference);
    }
    text += "\n";
  }
  return text;
}

std::string format_units(const Units& units) {
  constexpr size_t kMostNamed = 8;
  if (units.documents.empty()) return "";
  const auto named = std::span(units.documents).first(std::min(units.documents.size(), kMostNamed));
  std::string names = fmt::format("{}", fmt::join(named, ", "));
  if (const size_t more = units.documents.size() - named.size(); more > 0)
    names += fmt::format(" and {} more", more);
  if (units.by_document)
    return fmt::format("The intervals' unit is a document, of which there are {}: {}.\n",
                       units.count, names);
  return fmt::format(
      "With samples from fewer than {} documents, the intervals' unit is a context. They speak "
      "only for {}.\n",
      kLeastDocumentUnits, names);
}

std::string format_outcome(const Verdict& verdict, const Winners& winners) {
  std::vector<std::string> lost;
  std::vector<std::string> behind;
  for (const Comparison& row : verdict.rows) {
    if (row.name == kOverall || !(row.difference.mean > 0)) continue;
    (row.difference.low > 0 ? lost : behind).push_back(row.name);
  }
  std::string text;
  if (!lost.empty()) text += fmt::format("The search lost to {}.\n", fmt::join(lost, ", "));
  if (!behind.empty()) {
    text +=
        fmt::format("The search is behind {}, but within the noise.\n", fmt::join(behind, ", "));
  }
  if (std::ranges::count(verdict.rows, winners.exportable.name, &Comparison::name) > 0) {
    text += fmt::format("No candidate beat {} in the final race, so that is what was exported.\n",
                        winners.exportable.name);
  }
  const int64_t start_tokens = winners.overall.scaling.start_tokens;
  text += start_tokens == 0
              ? "Start tokens did not help, so leaving them out costs nothing.\n"
              : fmt::format(
                    "No engine runs the best overall's {} start tokens; leaving them out "
                    "costs {:+.4f}.\n",
                    start_tokens, start_token_cost(verdict));
  return text;
}

std::string format_short_loss(const Verdict& verdict, int64_t length) {
  const auto versus = [&](double loss) {
    return fmt::format("{:.4f} ({:+.2f}%)", loss, 100 * (loss / verdict.short_original - 1));
  };
  return fmt::format("Text loss at {} tokens: original {:.4f}, short factors {}, long factors {}\n",
                     length, verdict.short_original, versus(verdict.short_with_short_factors),
                     versus(verdict.short_with_long_factors));
}

}  // namespace

Json summarise(const Result& result, const Extension& extension) {
  const SearchSettings& settings = result.settings;
  Json summary = {{"finished", result.verdict.has_value()},
                  {"format_version", kFormatVersion},
                  {"algorithm", settings.algorithm},
                  {"objective", settings.objective},
                  {"original_length", settings.original_length},
                  {"target_length", settings.target_length},
                  {"seed", settings.seed},
                  {"dtype", result.dtype},
                  {"evaluations", result.candidates.size()},
                  {"tokens", result.total_tokens()},
                  {"tokens_by_stage", result.tokens},
                  {"seconds", result.seconds},
                  {"weights", by_part(result.weights.weights, result.weights)}};
  if (const auto& calibration = result.calibration) {
    Json& json = summary["calibration"] = {{"text_loss", calibration->text_loss}};
    json.update(describe(calibration->retrieval));
    for (const auto& [kind, retrieval] : calibration->kinds)
      json["kinds"][std::string(kind->name)] = describe(retrieval);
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

Result read_summary(const fs::path& folder) try {
  const Json summary = read_json(folder / kSummaryFile);
  const Json& best = summary.at("best");
  return {.settings = deserialise<SearchSettings>(read_settings(folder)),
          .dtype = summary.at("dtype"),
          .weights = {read_parts(summary.at("weights"))},
          .candidates = std::vector<Candidate>(summary.at("evaluations").get<uint32_t>()),
          .winners = Winners{read_winner(best.at("exportable")), read_winner(best.at("overall"))},
          .verdict = read_verdict(summary),
          .tokens = summary.at("tokens_by_stage"),
          .seconds = summary.at("seconds")};
} catch (const Json::exception& error) {
  throw InputError("{} is damaged: {}", (folder / kSummaryFile).string(), error.what());
}

std::string format_summary(const Result& result) {
  std::string text = fmt::format("{} candidates scored; {} tokens run in {:.0f} s.\n",
                                 result.candidates.size(), result.total_tokens(), result.seconds);
  if (!result.verdict || !result.winners) return text;
  const Verdict& verdict = *result.verdict;
  const SearchSettings& settings = result.settings;
  return text +
         fmt::format("\nHeld-out {} loss at {} tokens, on {} samples:\n\n", settings.objective,
                     settings.target_length, verdict.samples) +
         format_table(verdict, result.weights) + "\n" + format_units(verdict.units) +
         format_outcome(verdict, *result.winners) +
         format_short_loss(verdict, settings.original_length);
}

}  // namespace ropesearch
