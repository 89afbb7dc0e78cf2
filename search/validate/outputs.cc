#include "search/validate/outputs.h"

#include "eval/io/staged.h"
#include "search/report/advice.h"
#include "search/report/report.h"
#include "search/run/folder.h"
#include "search/validate/pairing.h"
#include "search/validate/summary.h"

namespace ropesearch {
namespace {

// They hold the user's text. One that this validation lacks would be taken for its own.
void replace_private(const fs::path& path, const std::string& lines, bool wanted) {
  if (wanted) return write_private(path, lines);
  fs::remove(path);
}

void add_pairs(Json& summary, const fs::path& out) {
  const Json local = newest_local(summary);
  if (local.is_null() || summary["finished"] == false || !fs::exists(out / kServedFile)) return;
  std::vector<std::string> scalings;
  for (const Json& subject : local.at("scalings")) {
    if (subject.contains("decision")) scalings.push_back(subject.at("name"));
  }
  summary["served_against_scored"] = pair_outputs(out / kOutputsFile, out / kServedFile, scalings);
  if (summary["served_against_scored"].empty())
    summary["notes"].push_back(
        "To pair the server's answers with ours, validate here with --generate.");
}

}  // namespace

Json stored_summary(const fs::path& folder) {
  std::error_code unreachable;
  return fs::exists(folder / kSummaryFile, unreachable) ? read_json(folder / kSummaryFile) : Json();
}

Json write_outputs(const Validator& validator, const ValidateRequest& request,
                   const Architecture& model, const Json& previous) {
  const fs::path& out = request.out;
  Json summary = summarise(validator.found, request, model, previous);
  replace_private(out / kItemsFile, validator.kept_items, request.keep_items);
  replace_private(out / (request.endpoint ? kServedFile : kOutputsFile), validator.outputs,
                  request.asking.generate);
  add_pairs(summary, out);
  auto files = report_files(out, read_settings(out), summary);
  files.emplace_back(out / kSummaryFile, json_text(summary));
  write_together(files);
  const fs::path holder = (out / "..").lexically_normal();
  if (run_holding(holder) && has_validation(holder) &&
      fs::equivalent(holder / kValidationFolder, out))
    write_report(holder);
  return summary;
}

}  // namespace ropesearch
