#include "search/report/advice.h"

#include <fmt/ranges.h>

#include "search/results/decide.h"
#include "search/results/summary.h"
#include "search/run/folder.h"
#include "search/run/named_scaling.h"

namespace ropesearch {
namespace {

constexpr int64_t kShortestLength = 64;  // That `validate` takes.

bool still_holds(const fs::path& file, const Json& subject) {
  return fs::is_regular_file(file) && subject["file_hash"] == hash_file(file);
}

bool lies_in(const fs::path& path, const fs::path& folder) {
  return *fs::proximate(path, folder).begin() != "..";
}

void mark_stale(Json& summary, const fs::path& folder, const std::optional<fs::path>& run) {
  // A summary of format 1 does not say which result it is of, and its gates were others.
  bool any = !summary.contains("decision");
  for (Json& subject : summary["scalings"]) {
    if (!subject.contains("file")) continue;
    const fs::path file = folder / subject["file"].get<std::string>();
    bool stale = fs::exists(file) && !still_holds(file, subject);
    if (run) {
      const bool current =
          still_holds(*run / kScalingFile, subject) || still_holds(*run / kGainsFile, subject);
      const bool a_winner = file.filename() == kScalingFile || file.filename() == kGainsFile;
      stale = !current && (stale || (a_winner && lies_in(file, *run)));
      subject["of_this_result"] = current;
    }
    subject["stale"] = stale;
    any = any || stale;
  }
  summary["stale"] = any;
}

std::vector<Json> with_earlier(const Json& validation) {
  if (validation.is_null()) return {};
  std::vector<Json> all = {validation};
  for (const Json& earlier : validation.value("earlier", Json::array())) all.push_back(earlier);
  return all;
}

// The best that the validation says of the run's newest result.
std::optional<Decision> decision_on_result(const Json& validation) {
  std::optional<Decision> best;
  for (const Json& subject : validation.at("scalings")) {
    if (!subject.value("of_this_result", false) || !subject.contains("decision")) continue;
    const Decision own = read_decision(subject["decision"]);
    if (!best || std::tie(own.outcome, own.length) > std::tie(best->outcome, best->length))
      best = own;
  }
  return best;
}

std::vector<std::string> notes_of(const Json& validation) {
  auto notes = validation.value("notes", std::vector<std::string>{});
  for (const Json& pair : validation.value("served_against_scored", Json::array()))
    notes.push_back(pair.at("in_words"));
  return notes;
}

NextStep resume(const Json& command_line) {
  return {"Unless it is still running, resume it:", command_line};
}

NextStep validate_next(const Decision& decision, const Result& result, const Verdict& verdict,
                       const fs::path& folder, const Json& settings, const Json& summary) {
  const Options searched = search_options(folder, settings);
  Options options = shared_options(searched);
  std::vector<int64_t> lengths;
  const int64_t target = std::max(result.settings.target_length, kShortestLength);
  for (int64_t length = result.settings.original_length; length < target; length *= 2) {
    if (length >= kShortestLength) lengths.push_back(length);
  }
  lengths.push_back(target);
  options["lengths"] = {fmt::format("{}", fmt::join(lengths, ","))};
  options["out"] = {(fs::path(searched.at("out").front()) / kValidationFolder).string()};
  std::vector<std::string>& scalings = options["scaling"];
  scalings = {(folder / (decision.scaling == kWithGains ? kGainsFile : "")).string()};
  std::string advice = decision.outcome == Outcome::ready
                           ? "Next, confirm that on other tasks."
                           : "Next, find out up to which length it can be used.";
  const Comparison* rival = best_rival(verdict);
  if (decision.outcome == Outcome::no_gain && rival != nullptr && summary.contains("rivals")) {
    scalings.push_back(summary["rivals"].at(rival->name));
    advice = fmt::format("Next, find out how far it and {} can be used.", scalings.back());
  }
  return {advice + " Other text than the search's is better:", command_of("validate", options)};
}

}  // namespace

std::string format_advice(const Advice& advice) {
  std::string text = headline(advice.decision) + "\n";
  if (!advice.decision.reason.empty()) text += advice.decision.reason + "\n";
  for (const std::string& failure : advice.failures) text += "Failed: " + failure + "\n";
  for (const std::string& note : advice.notes) text += note + "\n";
  text += advice.next.advice + "\n";
  if (!advice.next.command.empty()) text += "  " + shell_line(advice.next.command) + "\n";
  return text + "\n";
}

Json with_stale_marks(Json summary, const fs::path& folder, const std::optional<fs::path>& run) {
  if (summary.is_null()) return summary;
  mark_stale(summary, folder, run);
  if (!summary.contains("earlier")) return summary;
  for (Json& earlier : summary["earlier"]) mark_stale(earlier, folder, run);
  return summary;
}

Advice advise_on_validation(const Json& summary, const Json& settings) {
  if (summary.is_null()) return {.next = resume(settings.at("command_line"))};
  if (!summary.value("finished", false)) return {.next = resume(summary.at("command_line"))};
  if (summary.value("stale", false)) {
    const char* why = summary.contains("decision")
                          ? "A scaling that it tested has changed since."
                          : "An earlier release made it, whose gates let more through.";
    return {.decision = {.outcome = Outcome::stale, .reason = why},
            .next = {"Validate again:", summary.at("command_line")}};
  }
  Advice advice{read_decision(summary.at("decision")), summary.at("failures"), notes_of(summary),
                read_next_step(summary.at("next"))};
  for (const Json& earlier : summary.value("earlier", Json::array())) {
    for (const Json& failure : earlier.at("failures")) {
      advice.notes.push_back(fmt::format("An earlier validation here failed{}: {}",
                                         earlier.value("stale", false) ? ", and is stale" : "",
                                         failure.get<std::string>()));
    }
  }
  return advice;
}

bool has_validation(const fs::path& run) {
  return fs::exists(run / kValidationFolder / kSummaryFile) &&
         fs::exists(run / kValidationFolder / kSettingsFile);
}

Json validation_of(const fs::path& run) {
  if (!has_validation(run)) return {};
  const fs::path folder = run / kValidationFolder;
  Json summary = read_json(folder / kSummaryFile);
  return summary.contains("scalings") ? with_stale_marks(std::move(summary), folder, run) : Json();
}

std::optional<Decision> validated_decision(const fs::path& run, const char* file) {
  for (const Json& validation : with_earlier(validation_of(run))) {
    for (const Json& subject : validation["scalings"]) {
      if (validation["finished"] == true && subject.contains("decision") &&
          subject.contains("file") && still_holds(run / file, subject))
        return read_decision(subject["decision"]);
    }
  }
  return std::nullopt;
}

Advice advise_on_search(const fs::path& folder, const Json& settings, const Json& summary) {
  if (summary.is_null() || !summary.value("finished", false))
    return {.next = resume(command_of("search", search_options(folder, settings)))};
  const Result result = parse_summary(summary, settings, folder);
  Advice advice{decide(result)};
  if (!result.verdict) return advice;
  advice.next = validate_next(advice.decision, result, *result.verdict, folder, settings, summary);
  for (const Json& validation : with_earlier(validation_of(folder))) {
    if (validation["stale"] == true) {
      advice.notes.emplace_back("A validation in this folder is stale: it is not of this result.");
    } else if (validation["finished"] == false) {
      advice.next = resume(validation["command_line"]);
    } else if (const std::optional<Decision> found = decision_on_result(validation)) {
      return {*found, validation["failures"], advice.notes, read_next_step(validation["next"])};
    } else if (validation.value("endpoint", Json()).is_string()) {
      const Decision served = read_decision(validation["decision"]);
      advice.notes.push_back(fmt::format("On the server: {} {}", headline(served), served.reason));
      std::ranges::copy(notes_of(validation), std::back_inserter(advice.notes));
    }
  }
  return advice;
}

}  // namespace ropesearch
