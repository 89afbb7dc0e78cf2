#include "search/stages/outputs.h"

#include "eval/io/fields.h"
#include "eval/io/json_parse.h"
#include "eval/io/serialise.h"
#include "search/engines/length_keys.h"
#include "search/report/advice.h"
#include "search/report/report.h"
#include "search/results/config.h"
#include "search/results/gains.h"
#include "search/results/hdf5.h"
#include "search/results/summary.h"
#include "search/run/folder.h"
#include "search/run/result_folder.h"
#include "search/space/curve.h"

namespace ropesearch {
namespace {

constexpr std::array kResultFiles = {kScalingFile, kConfigFile, kHdf5File, kSummaryFile};
constexpr std::array kOptionalFiles = {kGainsFile, kStartFile};

// The best so far of a run that goes on after a finished result.
fs::path unfinished_in(const fs::path& run) { return run / kResultsFolder / "unfinished"; }

// Of what it found, and not of what that cost.
std::string fingerprint(const Result& result, const Winners& winners, const Verdict& verdict) {
  std::vector<double> figures = {static_cast<double>(result.candidates.size()),
                                 static_cast<double>(verdict.samples)};
  for (const Comparison& row : verdict.rows) figures.push_back(row.loss);
  std::vector scalings = {winners.exportable.scaling, winners.overall.scaling,
                          winners.short_scaling};
  if (winners.with_gains) scalings.push_back(winners.with_gains->short_scaling);
  return to_hex(hash_of(to_bytes(figures), hash_value(scalings)));
}

bool is_whole(const fs::path& folder) {
  return std::ranges::all_of(kResultFiles,
                             [&](const char* name) { return fs::exists(folder / name); });
}

// An optional file from before would not belong to a result that lacks it.
void replace_outputs(const fs::path& folder,
                     const std::vector<std::pair<fs::path, std::string>>& files) {
  write_together(files);
  for (const char* name : kOptionalFiles) {
    const auto is_it = [&](const auto& file) { return file.first == folder / name; };
    if (std::ranges::none_of(files, is_it)) fs::remove(folder / name);
  }
}

}  // namespace

OutputWriter::OutputWriter(const SearchRequest& request, const Extension& extension,
                           int64_t evaluations, int64_t holdout_samples)
    : request_(request),
      extension_(extension),
      evaluations_(evaluations),
      holdout_samples_(holdout_samples),
      model_config_(read_text(request.model_folder / kConfigFile)) {}

std::optional<int64_t> OutputWriter::earlier_evaluations() const {
  for (const fs::path& folder : finished_results(request_.out)) {
    const Json json = read_settings(folder);
    const Fields settings(json, (folder / kSettingsFile).string());
    if (settings.count("planned_evaluations", 0) == evaluations_ &&
        settings.count("holdout_samples", 0) == holdout_samples_)
      return settings.count("evaluations");
  }
  return std::nullopt;
}

fs::path OutputWriter::write(const Result& result) const {
  const fs::path& run = request_.out;
  if (!result.verdict && finished_results(run).empty()) {
    replace_outputs(run, files_for(run, result));
    return run;
  }
  fs::path folder = unfinished_in(run);
  if (result.verdict) {
    folder = write_finished(result);
  } else {
    fs::create_directories(folder);
    replace_outputs(folder, files_for(folder, result));
  }
  show_newest();
  return folder;
}

Json OutputWriter::settings_for(const fs::path& folder, const Result& result) const {
  if (folder == request_.out) return read_settings(folder);
  const Limits& limits = request_.limits;
  Json settings = settings_within(request_.out, folder);
  settings.update({{"command_line", request_.command_line},
                   {"options", request_.options},
                   {"max_evals", serialise(limits.max_evals)},
                   {"max_passes", serialise(limits.max_passes)},
                   {"max_data_tokens",
                    need_of_job(request_.target_length, request_.max_data_tokens).total_tokens},
                   {"holdout_samples", holdout_samples_},
                   {"planned_evaluations", evaluations_},
                   {"evaluations", result.candidates.size()}});
  if (result.winners && result.verdict)
    settings["result_fingerprint"] = fingerprint(result, *result.winners, *result.verdict);
  return settings;
}

OutputWriter::Files OutputWriter::files_for(const fs::path& folder, const Result& result) const {
  const Json settings = settings_for(folder, result);
  Json summary = summarise(result, extension_);
  if (result.verdict) summary["result"] = std::stoll(folder.filename());
  Files files = report_files(folder, settings, summary);
  if (folder != request_.out) files.emplace_back(folder / kSettingsFile, json_text(settings));
  std::string config;
  const int64_t layers = std::ssize(extension_.gains);
  if (result.winners) {
    const Rotary& rotary = extension_.rotary;
    const int64_t length = extension_.target_length;
    const Json scaling =
        longrope_dict(result.winners->short_scaling, result.winners->exportable.scaling,
                      rotary.original_length, length);
    Json whole =
        with_scaling(parse_json_row(model_config_, kConfigFile), scaling, rotary.base, length);
    set_lengths(whole, length);
    config = config_text(whole);
    files.emplace_back(folder / kScalingFile, json_text(scaling));
    files.emplace_back(folder / kConfigFile, config);
    if (summary["holdout"].contains(kStartingCurve)) {
      const Scaling start = starting_curve(extension_);
      files.emplace_back(folder / kStartFile,
                         json_text(longrope_dict(start, start, rotary.original_length, length)));
    }
    if (const auto& second = result.winners->with_gains) {
      files.emplace_back(folder / kGainsFile,
                         gains_image(second->short_scaling, second->trial.scaling, layers, rotary,
                                     length, result.settings.model_fingerprint));
    }
  }
  files.emplace_back(folder / kHdf5File, hdf5_image(result, layers, json_line(settings), config));
  files.emplace_back(folder / kSummaryFile, json_text(summary));
  return files;
}

fs::path OutputWriter::write_finished(const Result& result) const {
  fs::path folder = next_result(request_.out);
  const Json own = settings_for(folder, result).at("result_fingerprint");
  for (const fs::path& earlier : finished_results(request_.out)) {
    if (read_settings(earlier)["result_fingerprint"] == own && is_whole(earlier)) return earlier;
  }
  fs::remove_all(unfinished_in(request_.out));
  write_folder(folder, files_for(folder, result));
  return folder;
}

void OutputWriter::show_newest() const {
  const fs::path& run = request_.out;
  const fs::path newest = finished_results(run).back();
  if (!is_whole(newest)) return;
  Files files;
  for (const char* name : kResultFiles) files.emplace_back(run / name, read_bytes(newest / name));
  for (const char* name : kOptionalFiles) {
    if (fs::exists(newest / name)) files.emplace_back(run / name, read_bytes(newest / name));
  }
  replace_outputs(run, files);
  // The pages look at those files, to see whether a validation is still of them.
  write_together(report_files(run, read_settings(run), read_json(run / kSummaryFile)));
  if (has_validation(run)) write_report(run / kValidationFolder);
}

}  // namespace ropesearch
