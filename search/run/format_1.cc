#include "search/run/format_1.h"

#include <fmt/format.h>

#include <numeric>

#include "eval/io/fields.h"
#include "eval/io/serialise.h"
#include "eval/tasks/objective.h"
#include "kernels/error.h"
#include "search/run/folder.h"
#include "search/run/journal.h"
#include "search/run/result_folder.h"

namespace ropesearch {
namespace {

// In settings.json while the records are being moved. By then older releases refuse the folder.
constexpr const char* kMigrating = "migrating";
constexpr const char* kStart = "start";
constexpr int64_t kDefaultPasses = 360;
constexpr int64_t kDefaultHoldoutSamples = 16;

bool is_finished_search(const fs::path& folder) {
  return fs::exists(folder / kScalingFile) && fs::exists(folder / kSummaryFile) &&
         Fields(read_json(folder / kSummaryFile), (folder / kSummaryFile).string())
             .flag("finished", false);
}

std::string key_of(const Scaling& scaling) {
  uint64_t rest = hash_of(std::span(&scaling.attention_factor, 1), scaling.start_tokens);
  if (scaling.softmax_factor != 1) rest = hash_of(std::span(&scaling.softmax_factor, 1), rest);
  return to_hex(hash_of(scaling.factors, rest));
}

struct OldJournal {
  std::vector<Scaling> proposals;
  std::vector<PartLosses> calibration;
  std::map<std::string, std::map<std::string, PartLosses>> search;  // By scaling and sample.
};

OldJournal read_journal(const fs::path& path) {
  OldJournal journal;
  read_journal_lines(read_bytes(path), [&](const Json& record) {
    if (record.contains("candidate")) {
      journal.proposals.push_back(deserialise<Scaling>(record));
      return;
    }
    const auto losses = deserialise<PartLosses>(record.at("losses"));
    if (record.at("stage") == "calibration") journal.calibration.push_back(losses);
    if (record.at("stage") == "search")
      journal.search[record.at("scaling")][record.at("sample")] = losses;
  });
  return journal;
}

// Under the other objectives a sample has one part, and any weights rank alike.
PartWeights weights_of(const fs::path& run, const OldJournal& journal) try {
  const Sample sample = read_samples(run / kSamplesFolder / "calibration-0000.jsonl", INT32_MAX)[0];
  const auto values = static_cast<double>(sample.input.sums[kNeedle].size()) / 2;
  const double guess = all_fact_kinds().front().guess_loss() * values /
                       static_cast<double>(sample.scored_tokens(kNeedle));
  const PartWeights weights = mixed_weights({mean_of(journal.calibration)[kText], {0, guess}});
  return weights.weights[kNeedle] > 0 ? weights : PartWeights{{1, 1, 1}};
} catch (const InputError&) {
  return {{1, 1, 1}};
}

// Losses compare only on the same samples, so it is the best on the latest ones.
std::optional<Scaling> best_in_journal(const fs::path& run, int64_t samples_each) {
  if (!fs::exists(run / kJournalFile)) return std::nullopt;
  OldJournal journal = read_journal(run / kJournalFile);
  const PartWeights weights = weights_of(run, journal);
  std::optional<Scaling> best;
  double lowest = INFINITY;
  std::string first_sample;
  for (const Scaling& scaling : journal.proposals) {
    const std::map<std::string, PartLosses>& passes = journal.search[key_of(scaling)];
    if (std::ssize(passes) != samples_each) continue;
    double loss = 0;
    for (const auto& [sample, losses] : passes) loss += weights(losses);
    if (std::isnan(loss) || (passes.contains(first_sample) && loss >= lowest)) continue;
    best = scaling;
    lowest = loss;
    first_sample = passes.begin()->first;
  }
  return best;
}

// A run that was killed early has written no outputs.
std::optional<Scaling> best_candidate(const fs::path& run, const Fields& settings) {
  if (!fs::exists(run / kScalingFile)) return best_in_journal(run, settings.count("samples"));
  const Json json = read_json(run / kScalingFile);
  const Fields dict(json, (run / kScalingFile).string());
  Scaling best{dict.positives("long_factor"), 0,
               static_cast<float>(dict.positive("attention_factor"))};
  if (std::ssize(best.factors) == settings.count("rotary_pairs")) return best;
  throw InputError("{}: \"long_factor\" has {} numbers; expected {}", dict.source(),
                   best.factors.size(), settings.count("rotary_pairs"));
}

// The page names its folder, so `report` makes it again.
std::vector<std::pair<fs::path, std::string>> copies_of_outputs(const fs::path& run,
                                                                const fs::path& to) {
  std::vector<std::pair<fs::path, std::string>> files = {
      {to / kSettingsFile, json_text(settings_within(run, to))}};
  for (const char* name : {kScalingFile, kConfigFile, kHdf5File, kSummaryFile, kHoldoutTable,
                           kMatrixTable, kCostTable}) {
    if (fs::exists(run / name)) files.emplace_back(to / name, read_bytes(run / name));
  }
  return files;
}

// An earlier try may have made either folder.
void keep_outputs(const fs::path& run, bool as_result) {
  const fs::path kept = run / kFormat1Folder;
  if (!fs::exists(kept)) {
    write_folder(kept, copies_of_outputs(run, kept));
  } else if (fs::exists(kept / kSettingsFile) && run_of(kept) != kept) {
    write_together(copies_of_outputs(run, kept));
  } else {
    throw InputError("{} is needed for the run's earlier records; move it away", kept.string());
  }
  const auto is_copy = [&](const fs::path& result) {
    return read_bytes(result / kSummaryFile) == read_bytes(run / kSummaryFile);
  };
  if (!as_result || std::ranges::any_of(finished_results(run), is_copy)) return;
  const fs::path result = next_result(run);
  write_folder(result, copies_of_outputs(run, result));
}

// A quarter of the distinct documents' windows, or of a lone one's.
int64_t holdout_windows(const std::vector<Document>& documents, int64_t length, uint64_t seed) {
  std::map<uint64_t, int64_t> by_content;
  for (const Document& document : documents)
    by_content[hash_of(document.tokens)] = std::ssize(document.tokens) / length;
  std::vector<int64_t> windows;
  windows.reserve(by_content.size());
  for (const auto& [hash, count] : by_content) windows.push_back(count);
  if (windows.size() == 1) return ceil_div(windows[0], 4);
  Random(seed, "split").shuffle(windows);
  return std::reduce(windows.end() - ceil_div(std::ssize(windows), 4), windows.end());
}

// Whether the limits paid for so many candidates, with their calibration and races.
bool allows(const AskedLimits& limits, int64_t evaluations, const Fields& settings) {
  if (evaluations > limits.max_evals.value_or(evaluations)) return false;
  if (!limits.max_passes && limits.max_evals) return true;
  if (!limits.max_passes && limits.paper_evaluations)
    return evaluations <= limits.paper_evaluations;
  const int64_t each = settings.count("samples");
  const int64_t all = std::clamp<int64_t>(evaluations * each / 10, 4, 48);
  const int64_t few = ceil_div(all, 4);
  const int64_t races =
      limits.paper_evaluations ? 9 * each : 2 * (all + ceil_div(all, 2) + few + ceil_div(all, 8));
  const int64_t brief = 4 * few + 2 * all + (settings.text("objective") == "ppl" ? 0 : 4);
  return evaluations * each + races +
             ceil_div(brief * settings.count("original_length"), settings.count("target_length")) <=
         limits.max_passes.value_or(kDefaultPasses);
}

}  // namespace

bool needs_migration(const fs::path& run) {
  const Json settings = read_settings(run);
  return settings["format_version"] == 1 || settings.contains(kMigrating);
}

void migrate(const fs::path& run, const Notify& notify) {
  Json settings = read_settings(run);
  const fs::path kept = run / kFormat1Folder;
  if (!settings.contains(kMigrating)) {
    const Fields fields(settings, (run / kSettingsFile).string());
    const bool is_search = fields.text("command") == "search";
    if (const auto best = is_search ? best_candidate(run, fields) : std::nullopt)
      settings[kStart] = serialise(*best);
    keep_outputs(run, is_search && is_finished_search(run));
    settings.update({{"format_version", kFormatVersion}, {kMigrating, true}});
    write_json(run / kSettingsFile, settings);
  }
  make_text_private(run);
  for (const char* name : {kJournalFile, kSamplesFolder, kItemsFile}) {
    if (fs::exists(run / name)) fs::rename(run / name, kept / name);
  }
  settings.erase(kMigrating);
  write_json(run / kSettingsFile, settings);
  notify(fmt::format(
      "{} had format 1, whose samples were of another kind. Its records are now in {}, and {}",
      run.string(), kept.string(),
      settings.contains(kStart) ? "the search goes on from its best candidate, with a whole budget"
                                : "the passes are run anew"));
}

std::optional<Scaling> migrated_start(const fs::path& run) {
  const Json json = read_settings(run);
  const Fields settings(json, (run / kSettingsFile).string());
  if (!settings.has(kStart)) return std::nullopt;
  const Fields start = settings.object(kStart);
  if (std::ssize(start.positives("factors")) != settings.count("rotary_pairs"))
    throw InputError("{}: expected a factor for each rotary pair", start.source());
  return deserialise<Scaling>(json[kStart]);
}

std::optional<fs::path> sufficient_format_1_result(const fs::path& run, const AskedLimits& limits,
                                                   const std::vector<Document>& documents) {
  const std::vector<fs::path> results = finished_results(run);
  const fs::path folder = results.empty() ? run : results.back();
  const Json json = read_settings(folder);
  if (json["format_version"] != 1 || !is_finished_search(folder)) return std::nullopt;
  const auto settings = Fields(json, (folder / kSettingsFile).string());
  const int64_t windows =
      holdout_windows(documents, settings.count("target_length"), json.at("seed"));
  const Json found = read_json(folder / kSummaryFile);
  const Fields summary(found, (folder / kSummaryFile).string());
  if (allows(limits, summary.count("evaluations") + 1, settings) ||
      summary.count("holdout_samples") <
          std::min(limits.holdout_samples.value_or(kDefaultHoldoutSamples), windows))
    return std::nullopt;
  return folder;
}

}  // namespace ropesearch
