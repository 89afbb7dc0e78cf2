#include "search/validate/summary.h"

#include <fmt/format.h>

#include <numeric>
#include <set>

#include "eval/io/serialise.h"
#include "eval/model/size.h"
#include "search/results/decide.h"
#include "search/results/summary.h"
#include "search/run/folder.h"
#include "search/validate/assess.h"
#include "search/validate/remedy.h"

namespace ropesearch {
namespace {

Json count_of(double right) {
  return right == std::round(right) ? Json(std::llround(right)) : Json(right);
}

Json describe(const Cell& cell) {
  const Tally& tally = cell.tally;
  if (tally.items + cell.unanswered == 0) return {};
  Units units = choose_units(cell.documents);
  std::erase(units.documents, "");
  const auto [low, high] = cell.interval();
  const auto items = static_cast<double>(tally.items);
  Json json = {{"right", count_of(tally.right)},
               {"items", tally.items},
               {"accuracy", tally.accuracy()},
               {"low", low},
               {"high", high},
               {"answer_loss", cell.answer_loss.value_or(NAN) / items},
               {"contexts", cell.by_context.size()},
               {"unit", units.name()},
               {"units", units.count},
               {"documents", units.documents}};
  if (cell.unanswered > 0)
    json.update({{"unanswered", cell.unanswered}, {"trouble", cell.trouble}});
  if (!cell.margins.empty())
    json["margin"] = std::reduce(cell.margins.begin(), cell.margins.end()) / items;
  for (const auto& [depth, part] : cell.by_depth) {
    json["depths"].push_back(
        {{"depth", depth}, {"right", count_of(part.right)}, {"items", part.items}});
  }
  return json;
}

Json describe(const ShortContext& found, const Validation& validation) {
  return {{"loss", found.loss},
          {"change_percent", validation.short_change(found)},
          {"top1_agreement", found.agreement}};
}

Json describe(const Subject& subject, const Assessment& assessment, const Validation& validation,
              const fs::path& out) {
  Json tasks = Json::object();
  for (const TaskFindings& task : validation.tasks) {
    if (!subject.cells.contains(task.name)) continue;
    for (const auto& [length, cell] : subject.cells.at(task.name))
      tasks[task.name]["lengths"][std::to_string(length)] = describe(cell);
    tasks[task.name]["effective_length"] = assessment.task_lengths.at(task.name);
  }
  Json json = {{"name", subject.name},
               {"claimed_length", serialise(subject.spec.claimed_length)},
               {"effective_length", serialise(assessment.effective_length)},
               {"short_factors", describe(subject.short_factors, validation)},
               {"long_factors", describe(subject.long_factors, validation)},
               {"served_change_percent", assessment.served_change},
               {"loss_by_position", subject.loss_by_position},
               {"tasks", tasks}};
  if (subject.gated) json["decision"] = describe(assessment.decision);
  if (subject.spec.unfinished) json["unfinished"] = true;
  if (const auto& file = subject.spec.file) {
    json["file"] = fs::proximate(*file, out).string();
    json["file_hash"] = subject.spec.file_hash;
  }
  return json;
}

// Whether its search beat the closed forms is for the verdict to say.
Outcome outcome_unless_ready(const Subject& subject) {
  const NamedSpec& spec = subject.spec;
  if (!spec.run || !spec.file || spec.unfinished || spec.file->filename() == kStartFile)
    return Outcome::not_ready;
  return against_rivals(read_summary(*spec.run),
                        is_gains_file(*spec.file) ? kWithGains : kSearched);
}

void add_subjects(Json& summary, const Validation& validation, const ValidateRequest& request,
                  std::string_view family) {
  const Subject* best = nullptr;
  Decision decision;
  for (const Subject& subject : validation.subjects) {
    const Assessment found = assess(subject, validation, request, outcome_unless_ready(subject));
    summary["scalings"].push_back(describe(subject, found, validation, request.out));
    if (!subject.gated || !validation.finished) continue;
    for (const std::string& failure : found.failures) summary["failures"].push_back(failure);
    const Decision& own = found.decision;
    if (best != nullptr &&
        std::tie(own.outcome, own.length) <= std::tie(decision.outcome, decision.length))
      continue;
    best = &subject;
    decision = own;
  }
  summary["decision"] = describe(decision);
  if (best != nullptr)
    summary["next"] = describe(next_after(decision, *best, validation, request, family));
}

// A scaling is known by its file, however the path is spelt.
std::set<std::string> judged_in(const Json& summary) {
  std::set<std::string> judged;
  const Json& subjects = summary.at("scalings");
  for (const Json& subject : subjects) {
    const bool gated = summary.contains("decision")
                           ? subject.contains("decision")
                           : subjects.size() == 1 || subject.at("name") != "model";
    // No scaling has an empty name, so that stands for a server.
    const bool served = summary.value("endpoint", Json()).is_string();
    if (gated)
      judged.insert(served ? "" : subject.value("file", subject.at("name").get<std::string>()));
  }
  return judged;
}

// Each stays until all of its scalings have been validated again.
Json earlier_than(const Json& summary, Json previous) {
  Json kept = Json::array();
  if (previous.is_null()) return kept;
  Json all = previous.value("earlier", Json::array());
  previous.erase("earlier");
  all.insert(all.begin(), previous);
  std::set<std::string> later;
  if (summary["finished"] == true) later = judged_in(summary);
  for (const Json& one : all) {
    if (!one.value("finished", false)) continue;
    const size_t before = later.size();
    later.merge(judged_in(one));
    if (later.size() > before) kept.push_back(one);
  }
  return kept;
}

}  // namespace

Json summarise(const Validation& validation, const ValidateRequest& request,
               const Architecture& model, const Json& previous) {
  std::set<int64_t> lengths(request.lengths.begin(), request.lengths.end());
  for (const auto& [task, cells] : validation.subjects[0].cells) {
    for (const auto& [length, cell] : cells) lengths.insert(length);
  }
  Json summary = {{"finished", validation.finished},
                  {"decision", {}},
                  {"format_version", kFormatVersion},
                  {"baseline", validation.baseline.empty() ? Json() : Json(validation.baseline)},
                  {"engine", request.engine != nullptr ? Json(request.engine->name) : Json()},
                  {"endpoint", request.endpoint ? Json(request.endpoint->url) : Json()},
                  {"chat", request.asking.chat.frame.has_value()},
                  {"generate", request.asking.generate},
                  {"original_length", validation.window},
                  {"control_length", validation.control_length},
                  {"profile_length", request.lengths.back()},
                  {"lengths", lengths},
                  {"searched_tokens_left_out", validation.searched_tokens},
                  {"tasks", Json::object()},
                  {"costs", Json::array()},
                  {"device", validation.device},
                  {"workers", validation.workers},
                  {"failures", Json::array()},
                  {"notes", validation.notes},
                  {"command_line", request.command_line}};
  for (const TaskFindings& task : validation.tasks) {
    summary["tasks"][task.name] = {{"measurable", task.measurable()},
                                   {"items_per_context", task.items_per_context},
                                   {"short_control", describe(task.short_control)},
                                   {"without_fact", describe(task.without_fact)}};
  }
  add_subjects(summary, validation, request, model.model_type);
  const ModelSize& size = model.size;
  for (const auto& [length, seconds] : validation.pass_seconds) {
    const double median = percentile(seconds, 0.5);
    summary["costs"].push_back({{"length", length},
                                {"passes", seconds.size()},
                                {"median_seconds", median},
                                {"p99_seconds", request.endpoint ? percentile(seconds, 0.99) : NAN},
                                {"kv_cache_bytes", std::llround(size.cache_bytes(length, 16))},
                                {"price", request.hourly_price.value_or(NAN) * median / 3600}});
  }
  summary["earlier"] = earlier_than(summary, previous);
  return summary;
}

Json newest_local(const Json& summary) {
  if (summary.is_null()) return {};
  Json all = summary.value("earlier", Json::array());
  all.insert(all.begin(), summary);
  for (const Json& one : all) {
    if (one.value("finished", false) && one.value("endpoint", Json()).is_null()) return one;
  }
  return {};
}

}  // namespace ropesearch
