#include "search/run/search.h"

#include <nlohmann/json.hpp>

#include "eval/bench/bench.h"
#include "kernels/error.h"
#include "search/output/config.h"
#include "search/output/hdf5.h"
#include "search/output/summary.h"
#include "search/run/folder.h"
#include "search/run/settings.h"
#include "search/run/stages.h"
#include "search/run/verdict.h"

namespace ropesearch {
namespace {

void check_vocabulary(const std::vector<Document>& documents, const Model& model) {
  for (const Document& document : documents) {
    const Token largest = std::ranges::max(document.tokens);
    if (largest < model.config.vocabulary) continue;
    throw InputError(
        "{} has token id {}, but the model's vocabulary is {}; is the tokenizer its own?",
        document.name, largest, model.config.vocabulary);
  }
}

// Times an eighth of a pass on every worker. The first try warms up.
double seconds_per_pass(const Model& model, const Workers& workers, const Extension& extension) {
  using Clock = std::chrono::steady_clock;
  const std::vector<Token> tokens(std::max<int64_t>(extension.target_length / 8, 2));
  std::chrono::duration<double> took{};
  for (int tries = 0; tries < 2; ++tries) {
    const Clock::time_point began = Clock::now();
    workers.run(workers.size(), [&](Evaluator& evaluator, int64_t) {
      return !evaluator.losses(tokens, extension.folded).empty();
    });
    took = Clock::now() - began;
  }
  return took.count() / static_cast<double>(workers.size()) *
         pass_flops(model.config, extension.target_length) /
         pass_flops(model.config, std::ssize(tokens));
}

void describe_text(const SplitWindows& windows, const Samples& samples, const Settings& settings,
                   const Notify& notify) {
  notify(fmt::format("Text: {} windows to search on, and {} held out", windows.search.size(),
                     windows.holdout.size()));
  if (settings.objective != Objective::ppl && samples.needles() < settings.needles) {
    notify(fmt::format("A sample has room for {} of the {} needles", samples.needles(),
                       settings.needles));
  }
}

// Relative where the model lies inside the run folder, so that the two can move together.
fs::path path_for_export(const SearchRequest& request) {
  const fs::path inside = fs::proximate(request.model_folder, request.out);
  return *inside.begin() == ".." ? fs::canonical(request.model_folder) : inside;
}

Json write_outputs(const fs::path& folder, const Result& result, const Extension& extension,
                   const Json& model_config) {
  const Json settings = read_settings(folder);
  std::string config_text;
  if (result.winners) {
    const Rotary& rotary = extension.rotary;
    const Json scaling =
        longrope_dict(result.winners->short_scaling, result.winners->exportable.scaling,
                      rotary.original_length, extension.target_length);
    const Json config = with_scaling(model_config, scaling, rotary.base, extension.target_length);
    write_json(folder / kScalingFile, scaling);
    write_json(folder / kConfigFile, config);
    config_text = config.dump(2);
  }
  write_atomically(folder / kHdf5File, hdf5_image(result, settings, config_text));
  Json summary = summarise(result, settings);
  write_json(folder / kSummaryFile, summary);
  return summary;
}

}  // namespace

Json run_search(const Model& model, const SearchRequest& request, const Observer& observer) {
  const Notify& notify = observer.notify;
  const Settings& settings = request.settings;
  const Extension extension = make_extension(request, model.config, notify);
  const Budget budget = plan_budget(settings, request.limits, extension);
  const Json model_config = read_json(request.model_folder / kConfigFile);
  RunFolder folder(request.out);

  const int64_t length = request.target_length;
  const Tokenizer tokenizer(request.model_folder);
  const std::vector<Document> documents =
      long_documents(read_corpus(request.data, tokenizer), length, request.pack, notify);
  check_vocabulary(documents, model);
  const SplitWindows windows = split_windows(documents, length, settings.seed);
  Samples samples(settings, extension, windows, tokenizer, request.out / kSamplesFolder);
  describe_text(windows, samples, settings, notify);
  Json described = describe(request, extension, model, documents);
  folder.check(described);

  const Workers workers(model,
                        folder.resumes() ? pinned(request.workers, request.out) : request.workers,
                        length, budget.long_passes, notify);
  const Json device = describe(workers);
  folder.check({{"dtype", device["dtype"]}});
  described.update(device);
  described["model_folder"] = path_for_export(request).string();
  folder.create(described);

  Journal journal(request.out / kJournalFile, notify);
  const int64_t holdout = std::min(request.limits.holdout_samples, windows.holdout.size());
  Forecast forecast{budget.evaluations, budget.passes(extension),
                    static_cast<double>(holdout) * verdict_passes(extension), 0,
                    seconds_per_pass(model, workers, extension)};
  for (const auto& [stage, tokens] : journal.tokens()) {
    forecast.recorded_passes += static_cast<double>(tokens) / static_cast<double>(length);
  }
  observer.forecast(forecast);

  Scheduler scheduler(journal, make_executor(workers), observer.should_stop, observer.progress);
  const Result result =
      run_stages({settings, extension, model.config.rope.scaling, budget.evaluations, holdout,
                  samples, journal, scheduler, notify});
  return write_outputs(request.out, result, extension, model_config);
}

}  // namespace ropesearch
