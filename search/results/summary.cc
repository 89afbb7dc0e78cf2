#include "search/results/summary.h"

#include "eval/io/serialise.h"
#include "kernels/error.h"
#include "search/results/decide.h"
#include "search/run/folder.h"

namespace ropesearch {
namespace {

Json by_part(const PartLosses& values) {
  Json json = Json::object();
  for (int part = 0; part < kParts; ++part) {
    if (values[part] != 0) json[kPartNames[part]] = values[part];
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

Json describe(const Difference& difference) {
  return {{"difference", difference.mean},
          {"low", difference.low},
          {"high", difference.high},
          {"searched_is", judgement(difference)}};
}

Json describe(const FactCount& facts) { return {{"right", facts.right}, {"asked", facts.asked}}; }

void add_row(Json& summary, const Comparison& row, const Verdict& verdict) {
  summary["holdout"][row.name] = row.loss;
  summary["holdout_parts"][row.name] = by_part(row.parts);
  summary["holdout_short_cost"][row.name] = row.short_cost;
  if (row.facts.asked > 0) summary["holdout_facts"][row.name] = describe(row.facts);
  if (row.samples < verdict.samples) summary["stopped_after"][row.name] = row.samples;
  summary["loss_by_position"][row.name] = row.profile;
  summary["trace"]["holdout"][row.name] = row.trace_loss;
  if (row.name != kSearched) summary["verdict"][row.name] = describe(row.difference);
  if (verdict.repetition && row.name != kWithGains)
    summary["verdict_with_gains"][row.name] = describe(row.gains_difference);
}

void add_verdict(Json& summary, const Verdict& verdict, const std::vector<Milestone>& milestones) {
  summary["holdout_samples"] = verdict.samples;
  summary["holdout_unit"] = verdict.units.name();
  summary["holdout_units"] = verdict.units.count;
  summary["holdout_documents"] = verdict.units.documents;
  summary["holdout_kinds"] = verdict.kinds;
  summary["start_token_cost"] = start_token_cost(verdict);
  summary["stopped_after"] = Json::object();
  for (const Comparison& row : verdict.rows) add_row(summary, row, verdict);
  if (const auto& control = verdict.in_window) {
    summary["in_window"] = {{"loss", control->loss},
                            {"parts", by_part(control->parts)},
                            {"facts", describe(control->facts)}};
  }
  summary["trace"]["samples"] = verdict.trace_samples;
  for (const Milestone& one : milestones) {
    summary["trace"]["milestones"].push_back({{"name", one.name},
                                              {"evaluations", one.evaluations},
                                              {"pass_equivalents", one.passes},
                                              {"loss", one.loss}});
  }
  summary["short_loss"] = {{"original", verdict.short_original},
                           {"short_factors", verdict.short_with_short_factors},
                           {"long_factors", verdict.short_with_long_factors}};
  for (const auto& [length, before, searched, with_gains] : verdict.windows) {
    summary["windows"].push_back(
        {{"length", length}, {"before", before}, {kSearched, searched}, {kWithGains, with_gains}});
  }
  if (const auto& found = verdict.repetition) {
    summary["repetition"] = {
        {"untouched", found->untouched}, {kWithGains, found->with_gains}, {"rises", found->rises}};
  }
}

Json describe(const ShortLimits& limits) {
  Json json = {{"closed_form", limits.closed_form}, {"met", limits.met}};
  for (const auto& [length, percent] : limits.windows)
    json["windows"].push_back({{"length", length}, {"percent", percent}});
  return json;
}

void add_curves(Json& summary, const Result& result, const Extension& extension) {
  summary["critical_pair"] = extension.critical_pair();
  if (result.winners) summary["factors"][kSearched] = result.winners->exportable.scaling.factors;
  if (result.winners && result.winners->with_gains)
    summary["factors"][kWithGains] = result.winners->with_gains->trial.scaling.factors;
  for (const auto& [name, form] : closed_forms(extension)) {
    summary["factors"][name] = compose(extension.folded, form).factors;
  }
  summary["generations"] = Json::array();
  for (const Step& step : result.history) {
    summary["generations"].push_back(
        {{"evaluations", step.evaluations}, {"loss", step.lowest_loss}});
  }
}

std::string rival_spec(const std::string& name, double ratio) {
  if (name == kStartingCurve) return kStartFile;
  return name == "model" || name == "none" ? name : fmt::format("{}:{}", name, ratio);
}

PartLosses read_parts(const Json& json) {
  PartLosses values{};
  for (int part = 0; part < kParts; ++part)
    values[part] = number_or_nan(json.value(kPartNames[part], Json(0)));
  return values;
}

Trial read_winner(const Json& json) { return {json.at("name"), deserialise<Scaling>(json)}; }

// Format 1 lacks many fields.
const Json& find(const Json& json, const char* key, const std::string& name) {
  static const Json kAbsent;
  return json.contains(key) && json[key].contains(name) ? json[key][name] : kAbsent;
}

Difference read_difference(const Json& json) {
  if (json.is_null()) return {};
  return {number_or_nan(json.at("difference")), number_or_nan(json.at("low")),
          number_or_nan(json.at("high"))};
}

FactCount read_facts(const Json& json) {
  return json.is_null() ? FactCount{} : FactCount{json.at("right"), json.at("asked")};
}

Comparison read_row(const Json& summary, const std::string& name) {
  const Json& stopped = find(summary, "stopped_after", name);
  return {name,
          number_or_nan(summary.at("holdout").at(name)),
          read_parts(summary.at("holdout_parts").at(name)),
          read_difference(find(summary, "verdict", name)),
          read_difference(find(summary, "verdict_with_gains", name)),
          stopped.is_null() ? summary.at("holdout_samples") : stopped,
          read_facts(find(summary, "holdout_facts", name)),
          number_or_nan(find(summary, "holdout_short_cost", name))};
}

Verdict read_verdict(const Json& summary) {
  const Json& brief = summary.at("short_loss");
  Verdict verdict{.samples = summary.at("holdout_samples"),
                  .units = {.by_document = summary.value("holdout_unit", "") == "document",
                            .count = summary.value("holdout_units", 0),
                            .documents = summary.value("holdout_documents", Units{}.documents)},
                  .kinds = summary.value("holdout_kinds", Verdict{}.kinds),
                  .short_original = number_or_nan(brief.at("original")),
                  .short_with_short_factors = number_or_nan(brief.at("short_factors")),
                  .short_with_long_factors = number_or_nan(brief.at("long_factors"))};
  verdict.rows = {read_row(summary, kSearched)};
  for (const auto& [name, loss] : summary.at("holdout").items()) {
    if (name != kSearched) verdict.rows.push_back(read_row(summary, name));
  }
  if (const Json control = summary.value("in_window", Json()); !control.is_null()) {
    verdict.in_window = {.loss = number_or_nan(control.at("loss")),
                         .parts = read_parts(control.at("parts")),
                         .facts = read_facts(control.at("facts")),
                         .short_cost = 0};
  }
  for (const Json& one : summary.value("windows", Json::array())) {
    verdict.windows.push_back({one.at("length"), number_or_nan(one.at("before")),
                               number_or_nan(one.at(kSearched)),
                               number_or_nan(one.at(kWithGains))});
  }
  if (const Json found = summary.value("repetition", Json()); !found.is_null()) {
    verdict.repetition = {number_or_nan(found.at("untouched")), number_or_nan(found.at(kWithGains)),
                          found.at("rises")};
  }
  return verdict;
}

std::optional<ShortLimits> read_limits(const Json& json) {
  if (json.is_null()) return std::nullopt;
  ShortLimits limits{json.at("closed_form"), {}, json.at("met")};
  for (const Json& one : json.at("windows"))
    limits.windows.push_back({one.at("length"), number_or_nan(one.at("percent"))});
  return limits;
}

}  // namespace

Json summarise(const Result& result, const Extension& extension) {
  const SearchSettings& settings = result.settings;
  Json summary = {{"finished", result.verdict.has_value()},
                  {"decision", describe(decide(result))},
                  {"format_version", kFormatVersion},
                  {"algorithm", settings.algorithm},
                  {"method", result.method},
                  {"objective", settings.objective},
                  {"original_length", settings.original_length},
                  {"target_length", settings.target_length},
                  {"seed", settings.seed},
                  {"dtype", result.dtype},
                  {"evaluations", result.candidates.size()},
                  {"tokens", result.total_tokens()},
                  {"tokens_by_stage", result.tokens},
                  {"pass_equivalents", result.pass_equivalents()},
                  {"pass_equivalents_by_stage", result.passes},
                  {"seconds", result.seconds},
                  {"weights", by_part(result.weights.weights)}};
  if (const auto& calibration = result.calibration) {
    Json& json = summary["calibration"] = {{"text_loss", calibration->text_loss}};
    json.update(describe(calibration->retrieval));
    for (const auto& [kind, retrieval] : calibration->kinds)
      json["kinds"][std::string(kind->name)] = describe(retrieval);
  }
  if (result.winners) {
    summary["best"] = {{"exportable", describe(result.winners->exportable)},
                       {"overall", describe(result.winners->overall)}};
    if (const auto& second = result.winners->with_gains)
      summary["best"]["with_gains"] = describe(second->trial);
  }
  if (result.limits) summary["short_limit"] = describe(*result.limits);
  add_curves(summary, result, extension);
  summary["held_out"] = result.held_out;
  summary["holdout"] = Json::object();
  if (!result.verdict) return summary;
  add_verdict(summary, *result.verdict, result.milestones);
  for (const Comparison& row : result.verdict->rows) {
    if (!row.name.starts_with(kSearched))
      summary["rivals"][row.name] = rival_spec(row.name, extension.ratio());
  }
  return summary;
}

Result read_summary(const fs::path& folder) {
  return parse_summary(read_json(folder / kSummaryFile), read_settings(folder), folder);
}

Result parse_summary(const Json& summary, const Json& settings, const fs::path& folder) try {
  const Json& best = summary.at("best");
  return {.settings = deserialise<SearchSettings>(settings),
          .dtype = summary.at("dtype"),
          .weights = {read_parts(summary.at("weights"))},
          .limits = read_limits(summary.value("short_limit", Json())),
          .candidates = std::vector<Candidate>(summary.at("evaluations").get<uint32_t>()),
          .winners = Winners{read_winner(best.at("exportable")), read_winner(best.at("overall"))},
          .verdict = read_verdict(summary),
          .tokens = summary.at("tokens_by_stage"),
          .passes = summary.value("pass_equivalents_by_stage", Result{}.passes),
          .seconds = summary.at("seconds")};
} catch (const Json::exception& error) {
  throw InputError("{} is damaged: {}", (folder / kSummaryFile).string(), error.what());
}

}  // namespace ropesearch
