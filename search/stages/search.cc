#include "search/stages/search.h"

#include <nlohmann/json.hpp>

#include "kernels/error.h"
#include "search/report/report.h"
#include "search/results/config.h"
#include "search/results/hdf5.h"
#include "search/results/summary.h"
#include "search/run/session.h"
#include "search/stages/settings.h"
#include "search/stages/stages.h"
#include "search/stages/verdict.h"

namespace ropesearch {
namespace {

constexpr double kSecondsBetweenOutputs = 30;

Json write_outputs(const fs::path& folder, const Result& result, const Extension& extension,
                   const Json& model_config) {
  const Json settings = read_settings(folder);
  Json summary = summarise(result, extension, settings);
  auto files = report_files(folder, settings, summary);
  std::string config_text;
  if (result.winners) {
    const Rotary& rotary = extension.rotary;
    const Json scaling =
        longrope_dict(result.winners->short_scaling, result.winners->exportable.scaling,
                      rotary.original_length, extension.target_length);
    config_text =
        json_text(with_scaling(model_config, scaling, rotary.base, extension.target_length));
    files.emplace_back(folder / kScalingFile, json_text(scaling));
    files.emplace_back(folder / kConfigFile, config_text);
  }
  files.emplace_back(folder / kHdf5File, hdf5_image(result, settings, config_text));
  files.emplace_back(folder / kSummaryFile, json_text(summary));
  write_together(files);
  return summary;
}

// The figures are upper bounds, and passes are of the target length, by tokens.
Json plan_of(const Session& session, const SearchRequest& request, const Extension& extension,
             const Budget& budget, int64_t holdout) {
  const double searching = budget.passes(extension);
  const double judging = verdict_passes(extension, holdout);
  const double recorded =
      static_cast<double>(session.recorded_tokens()) / static_cast<double>(request.target_length);
  const int64_t side_by_side =
      request.settings.algorithm->generation_size * request.settings.samples;
  const int64_t workers = session.team().size();
  const double seconds = std::max(searching + judging - recorded, 0.0) * session.pass_seconds() /
                         static_cast<double>(std::min(workers, side_by_side));
  return {{"evaluations", budget.evaluations},
          {"passes", std::ceil(searching)},
          {"verdict_passes", std::ceil(judging)},
          {"recorded_passes", std::floor(recorded)},
          {"workers", workers},
          {"useful_workers", side_by_side},
          {"bytes_per_worker", session.team().local().front().plan().total_bytes()},
          {"seconds_per_pass", session.pass_seconds()},
          {"hours", seconds / 3600}};
}

}  // namespace

Json run_search(const Model& model, const SearchRequest& request, const Observer& observer,
                const std::function<void(const Json&)>& announce) {
  const Notify& notify = observer.notify;
  const Settings& settings = request.settings;
  const Extension extension = make_extension(request, model.config, notify);
  const Budget budget = plan_budget(settings, request.limits, extension);
  const Json model_config = read_json(request.model_folder / kConfigFile);
  RunFolder folder(request.out);

  const int64_t length = request.target_length;
  const Tokenizer tokenizer(request.model_folder);
  const std::vector<Document> documents =
      read_corpus(request.data, need_of_job(length, request.max_data_tokens), tokenizer, notify);
  check_vocabulary(documents, model);
  const SplitWindows windows = split_windows(documents, length, settings.seed);
  Samples samples(settings, extension, windows, tokenizer, request.out / kSamplesFolder);
  if (settings.objective != Objective::ppl && samples.needles() < settings.needles) {
    notify(fmt::format("A sample has room for {} of the {} needles", samples.needles(),
                       settings.needles));
  }

  Session session(model, request, folder, describe(request, extension, model, documents), length,
                  budget.long_passes, observer);
  const int64_t holdout = std::min(request.limits.holdout_samples, windows.holdout.size());
  Json plan = {{"documents", documents.size()},
               {"search_windows", windows.search.size()},
               {"holdout_windows", windows.holdout.size()}};
  plan.update(plan_of(session, request, extension, budget, holdout));
  announce(plan);
  if (request.dry_run) return plan;

  const double passes = budget.passes(extension) + verdict_passes(extension, holdout);
  Scheduler& scheduler = session.begin(std::llround(passes) * length);
  double written = 0;
  const auto offer = [&](const std::function<Result()>& so_far) {
    if (scheduler.progress().seconds < written + kSecondsBetweenOutputs) return;
    written = scheduler.progress().seconds;
    write_outputs(request.out, so_far(), extension, model_config);
  };
  const Result result =
      run_stages({settings, extension, model.config.rope.scaling, budget.evaluations, holdout,
                  samples, session.journal(), scheduler, notify, offer});
  Json summary = write_outputs(request.out, result, extension, model_config);
  session.end(result.verdict.has_value());
  return summary;
}

}  // namespace ropesearch
