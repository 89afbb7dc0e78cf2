#include "search/report/report.h"

#include <boost/algorithm/string/replace.hpp>
#include <cmath>
#include <nlohmann/json.hpp>

#include "eval/io/staged.h"
#include "kernels/error.h"
#include "search/report/advice.h"
#include "search/run/folder.h"

namespace ropesearch {

// page.html with its style and scripts in place. CMake writes the definition.
extern const char* const kPageTemplate;

namespace {

Json read_if_there(const fs::path& path) { return fs::exists(path) ? read_json(path) : Json(); }

Json comparison_data(const Json& settings, Json summary) {
  if (summary.is_null())
    summary = {{"headline", "The comparison is unfinished."}, {"notes", Json::array()}};
  return {{"settings", settings},
          {"comparison", summary},
          {"decision", {{"headline", summary["headline"]}}},
          {"failures", Json::array()},
          {"notes", summary["notes"]},
          {"next", {{"command", Json::array()}}}};
}

Json data_of(const fs::path& folder, const Json& settings, const Json& summary) {
  if (settings.value("command", "") == "compare") return comparison_data(settings, summary);
  const bool search = settings.value("command", "") == "search";
  const Json validation = search ? validation_of(folder) : with_stale_marks(summary, folder);
  const Advice advice = search ? advise_on_search(folder, settings, summary)
                               : advise_on_validation(validation, settings);
  return {{"settings", settings},         {"search", search ? summary : Json()},
          {"validation", validation},     {"decision", describe(advice.decision)},
          {"failures", advice.failures},  {"notes", advice.notes},
          {"next", describe(advice.next)}};
}

std::string page(const fs::path& folder, const Json& settings, const Json& summary) {
  const Json data = data_of(folder, settings, summary);
  // With no "<" left, nothing in the data can end its element.
  return boost::replace_first_copy(std::string(kPageTemplate), "{data}",
                                   boost::replace_all_copy(json_line(data), "<", "\\u003c"));
}

std::string csv_line(const std::vector<Json>& fields) {
  std::string line;
  for (const Json& field : fields) line += csv_field(field) + ",";
  line.back() = '\n';
  return line;
}

std::string holdout_table(Json summary) {
  std::string text =
      "scaling,loss,text,short_text,needle,difference,low,high,searched_is,facts_found,facts_asked,"
      "short_cost,stopped_after\n";
  const Json holdout = summary["holdout"];
  for (const auto& [name, loss] : holdout.items()) {
    Json parts = summary["holdout_parts"][name];
    Json facts = summary["holdout_facts"][name];
    Json row = summary["verdict"][name];
    text += csv_line({name, loss, parts["text"], parts["short_text"], parts["needle"],
                      row["difference"], row["low"], row["high"], row["searched_is"],
                      facts["right"], facts["asked"], summary["holdout_short_cost"][name],
                      summary["stopped_after"][name]});
  }
  return text;
}

std::string matrix_table(const Json& summary) {
  std::string text = "scaling,task,length,right,items,accuracy,low,high,answer_loss\n";
  for (const Json& subject : summary["scalings"]) {
    for (const auto& [task, found] : subject["tasks"].items()) {
      for (const auto& [length, cell] : found["lengths"].items()) {
        text += csv_line({subject["name"], task, std::stoll(length), cell["right"], cell["items"],
                          cell["accuracy"], cell["low"], cell["high"], cell["answer_loss"]});
      }
    }
  }
  return text;
}

std::string cost_table(const Json& summary) {
  std::vector<Json> columns = {"length", "passes", "median_seconds", "kv_cache_bytes"};
  if (summary.value("endpoint", Json()).is_string())
    columns = {"length", "passes", "median_seconds", "p99_seconds", "kv_cache_bytes", "price"};
  std::string text = csv_line(columns);
  for (const Json& row : summary["costs"]) {
    std::vector<Json> cells = columns;
    for (Json& cell : cells) cell = row.at(cell.get<std::string>());
    text += csv_line(cells);
  }
  return text;
}

}  // namespace

std::string csv_field(const Json& value) {
  if (value.is_number()) return std::isfinite(value.get<double>()) ? value.dump() : "";
  if (!value.is_string()) return "";
  std::string text = value.get<std::string>();
  if (text.find_first_of("=+-@\t\r") == 0) text.insert(0, "'");
  if (text.find_first_of(",\"\r\n") == std::string::npos) return text;
  return "\"" + boost::replace_all_copy(text, "\"", "\"\"") + "\"";
}

std::vector<std::pair<fs::path, std::string>> report_files(const fs::path& folder,
                                                           const Json& settings,
                                                           const Json& summary) {
  std::vector<std::pair<fs::path, std::string>> files = {
      {folder / kReportFile, page(folder, settings, summary)}};
  if (summary.contains("holdout")) {
    files.emplace_back(folder / kHoldoutTable, holdout_table(summary));
  } else if (summary.contains("costs")) {
    files.emplace_back(folder / kMatrixTable, matrix_table(summary));
    files.emplace_back(folder / kCostTable, cost_table(summary));
  }
  return files;
}

fs::path write_report(const fs::path& folder) {
  const Json settings = read_settings(folder);
  // The job may be writing the page too.
  const Staged staged(folder / kReportFile, Staged::Writers::several);
  staged.write(page(folder, settings, read_if_there(folder / kSummaryFile)));
  staged.publish();
  return folder / kReportFile;
}

}  // namespace ropesearch
