// A validation's summary.json.
#include <fmt/format.h>

#include <nlohmann/json.hpp>
#include <numeric>
#include <set>

#include "eval/model/size.h"
#include "eval/tasks/units.h"
#include "search/run/folder.h"
#include "search/validate/findings.h"

namespace ropesearch {
namespace {

Json describe(const Cell& cell) {
  const Tally& tally = cell.tally;
  if (tally.items == 0) return {};
  Units units = choose_units(cell.documents);
  std::erase(units.documents, "");
  std::vector<Tally> by_unit(units.count);
  for (size_t i = 0; i < cell.by_context.size(); ++i)
    by_unit[units.of_context[i]].add(cell.by_context[i]);
  const auto [low, high] = accuracy_interval(by_unit);
  const auto items = static_cast<double>(tally.items);
  Json json = {{"right", tally.right},
               {"items", tally.items},
               {"accuracy", tally.accuracy()},
               {"low", low},
               {"high", high},
               {"answer_loss", cell.answer_loss / items},
               {"contexts", cell.by_context.size()},
               {"unit", units.name()},
               {"units", units.count},
               {"documents", units.documents}};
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
  for (const TaskFindings& task : validation.tasks) {
    if (!subject.cells.contains(task.name)) continue;
    std::map<int64_t, Tally> own;
    for (const auto& [length, cell] : subject.cells.at(task.name)) {
      tasks[task.name]["lengths"][std::to_string(length)] = describe(cell);
      own[length] = cell.tally;
      if (task.has_controls) pooled[length].add(cell.tally);
    }
    if (!task.has_controls) continue;
    pooled_short.add(task.short_control.tally);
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
                  {"searched_tokens_left_out", validation.searched_tokens},
                  {"tasks", Json::object()},
                  {"costs", Json::array()},
                  {"device", validation.device},
                  {"workers", validation.workers},
                  {"failures", Json::array()},
                  {"command_line", request.command_line}};
  for (const TaskFindings& task : validation.tasks) {
    summary["tasks"][task.name] = {{"measurable", task.measurable()},
                                   {"items_per_context", task.items_per_context},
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

}  // namespace ropesearch
