// A validation's summary.json, and the same as a table for the terminal.
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "eval/model/size.h"
#include "search/run/folder.h"
#include "search/validate/findings.h"

namespace ropesearch {
namespace {

Json describe(const Cell& cell) {
  const Tally& tally = cell.tally;
  if (tally.items == 0) return {};
  const auto [low, high] = tally.interval();
  const auto items = static_cast<double>(tally.items);
  Json json = {
      {"right", tally.right}, {"items", tally.items}, {"accuracy", tally.accuracy()},
      {"low", low},           {"high", high},         {"answer_loss", cell.answer_loss / items}};
  if (!cell.margins.empty())
    json["margin"] = std::reduce(cell.margins.begin(), cell.margins.end()) / items;
  for (const auto& [depth, part] : cell.by_depth) {
    json["depths"].push_back({{"depth", depth}, {"right", part.right}, {"items", part.items}});
  }
  return json;
}

Json describe(const ShortContext& found, double untouched) {
  return {{"loss", found.loss},
          {"change_percent", 100 * (found.loss / untouched - 1)},
          {"top1_agreement", found.agreement}};
}

// The overall effective length pools the tasks that the untouched model can do.
Json describe(const Subject& subject, const Validation& validation) {
  Json tasks = Json::object();
  std::map<int64_t, Tally> pooled;
  Tally pooled_short;
  const auto pool = [](Tally& to, const Tally& more) {
    to = {to.right + more.right, to.items + more.items};
  };
  for (const TaskFindings& task : validation.tasks) {
    if (!subject.cells.contains(task.name)) continue;
    std::map<int64_t, Tally> own;
    for (const auto& [length, cell] : subject.cells.at(task.name)) {
      tasks[task.name]["lengths"][std::to_string(length)] = describe(cell);
      own[length] = cell.tally;
      if (task.has_controls) pool(pooled[length], cell.tally);
    }
    if (!task.has_controls) continue;
    pool(pooled_short, task.short_control.tally);
    tasks[task.name]["effective_length"] =
        effective_length(own, task.short_control.tally.accuracy());
  }
  const double untouched = validation.subjects[0].short_factors.loss;
  return {{"name", subject.name},
          {"claimed_length", subject.claimed_length ? Json(*subject.claimed_length) : Json()},
          {"effective_length",
           pooled.empty() ? Json() : Json(effective_length(pooled, pooled_short.accuracy()))},
          {"short_factors", describe(subject.short_factors, untouched)},
          {"long_factors", describe(subject.long_factors, untouched)},
          {"loss_by_position", subject.loss_by_position},
          {"tasks", tasks}};
}

void add_failures(const Json& subject, const ValidateRequest& request, Json& failures) {
  const auto name = subject["name"].get<std::string>();
  const Json& reached = subject["effective_length"];
  if (request.required_length &&
      !(number_or_nan(reached) >= static_cast<double>(*request.required_length))) {
    failures.push_back(fmt::format("{}: the effective length is {}, and {} is required", name,
                                   reached.is_null() ? "not measurable" : reached.dump(),
                                   *request.required_length));
  }
  const double change = number_or_nan(subject["short_factors"]["change_percent"]);
  if (request.max_short_loss && !(change <= *request.max_short_loss)) {
    failures.push_back(fmt::format("{}: the short-context loss rose by {:.2f}%, and {}% is allowed",
                                   name, change, *request.max_short_loss));
  }
}

std::string format_cell(const Json& cell) {
  if (cell.is_null()) return "";
  return fmt::format("{:.0f}% [{:.0f}, {:.0f}]", 100 * number_or_nan(cell["accuracy"]),
                     100 * number_or_nan(cell["low"]), 100 * number_or_nan(cell["high"]));
}

std::string format_subject(Json subject, const Json& summary) {
  const auto length = [&](const char* key, const char* otherwise) {
    return subject[key].is_null() ? otherwise : subject[key].dump();
  };
  std::string text = fmt::format(
      "\n{}: effective length {}, claimed {}\n", subject["name"].get<std::string>(),
      length("effective_length", "not measurable"), length("claimed_length", "unknown"));
  text += fmt::format("  {:<16}", "task");
  for (const Json& column : summary["lengths"]) text += fmt::format("{:>16}", column.dump());
  for (auto& [name, task] : subject["tasks"].items()) {
    text += fmt::format("\n  {:<16}", name);
    for (const Json& column : summary["lengths"])
      text += fmt::format("{:>16}", format_cell(task["lengths"][column.dump()]));
  }
  for (const std::string side : {"short", "long"}) {
    const Json& row = subject[side + "_factors"];
    text += fmt::format("\n  Short text, {} factors: loss {:+.2f}%, top-1 agreement {:.1f}%", side,
                        number_or_nan(row["change_percent"]),
                        100 * number_or_nan(row["top1_agreement"]));
  }
  return text + "\n";
}

}  // namespace

Json summarise(const Validation& validation, const ValidateRequest& request, const Model& model) {
  std::set<int64_t> lengths(request.lengths.begin(), request.lengths.end());
  for (const auto& [task, cells] : validation.subjects[0].cells) {
    for (const auto& [length, cell] : cells) lengths.insert(length);
  }
  Json summary = {{"finished", validation.finished},
                  {"format_version", kFormatVersion},
                  {"original_length", model.config.rope.rotary.original_length},
                  {"control_length", validation.control_length},
                  {"profile_length", request.lengths.back()},
                  {"lengths", lengths},
                  {"tasks", Json::object()},
                  {"costs", Json::array()},
                  {"device", validation.device},
                  {"workers", validation.workers},
                  {"failures", Json::array()},
                  {"command_line", request.command_line}};
  for (const TaskFindings& task : validation.tasks) {
    summary["tasks"][task.name] = {{"measurable", task.measurable()},
                                   {"short_control", describe(task.short_control)},
                                   {"without_fact", describe(task.without_fact)}};
  }
  for (const Subject& subject : validation.subjects) {
    summary["scalings"].push_back(describe(subject, validation));
    const bool gated = validation.subjects.size() == 1 || &subject != &validation.subjects[0];
    if (validation.finished && gated)
      add_failures(summary["scalings"].back(), request, summary["failures"]);
  }
  const ModelSize size = measure_model(model.config);
  for (const auto& [length, seconds] : validation.pass_seconds) {
    const double median = percentile(seconds, 0.5);
    summary["costs"].push_back({{"length", length},
                                {"passes", seconds.size()},
                                {"median_seconds", median},
                                {"p99_seconds", percentile(seconds, 0.99)},
                                {"kv_cache_bytes", std::llround(size.cache_bytes(length, 16))},
                                {"price", request.hourly_price.value_or(NAN) * median / 3600}});
  }
  return summary;
}

std::string format_validation(const Json& summary) {
  std::string text =
      fmt::format("Controls: the untouched model at {} tokens\n  {:<16}{:>16}{:>16}\n",
                  summary["control_length"].dump(), "task", "with the fact", "without it");
  for (const auto& [name, task] : summary["tasks"].items()) {
    if (task["short_control"].is_null() && task["measurable"].get<bool>()) continue;
    text += fmt::format("  {:<16}{:>16}{:>16}{}\n", name, format_cell(task["short_control"]),
                        format_cell(task["without_fact"]),
                        task["measurable"].get<bool>() ? "" : "   not measurable");
  }
  for (const Json& subject : summary["scalings"]) text += format_subject(subject, summary);
  text += fmt::format("\nPrefill by this evaluator, which is no server ({}):\n",
                      summary["device"].get<std::string>());
  for (const Json& row : summary["costs"]) {
    text += fmt::format("  {:>8} tokens: median {:.3g} s, P99 {:.3g} s of {} passes; KV cache {}",
                        row["length"].dump(), number_or_nan(row["median_seconds"]),
                        number_or_nan(row["p99_seconds"]), row["passes"].dump(),
                        format_bytes(row["kv_cache_bytes"]));
    text += std::isnan(number_or_nan(row["price"]))
                ? "\n"
                : fmt::format("; price {:.3g}\n", number_or_nan(row["price"]));
  }
  for (const Json& failure : summary["failures"])
    text += "Failed: " + failure.get<std::string>() + "\n";
  return text;
}

}  // namespace ropesearch
