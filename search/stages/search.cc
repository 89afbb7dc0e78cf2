#include "search/stages/search.h"

#include "eval/io/serialise.h"
#include "kernels/error.h"
#include "search/results/summary.h"
#include "search/run/format_1.h"
#include "search/run/job.h"
#include "search/stages/outputs.h"
#include "search/stages/searched.h"
#include "search/stages/settings.h"
#include "search/stages/stages.h"
#include "search/stages/verdict.h"

namespace ropesearch {
namespace {

constexpr double kSecondsBetweenOutputs = 30;

Plan plan_of(const Job& job, const SearchRequest& request, const Extension& extension,
             const Budget& budget, int64_t holdout, BranchTokens branches) {
  const double searching = budget.passes(extension, branches);
  const double judging = verdict_passes(extension, holdout, branches);
  const double recorded =
      static_cast<double>(job.recorded_tokens()) / static_cast<double>(request.target_length);
  const int64_t side_by_side =
      request.settings.algorithm->generation_size * request.settings.samples;
  const int64_t workers = job.cluster().size();
  const double seconds = std::max(searching + judging - recorded, 0.0) * job.pass_seconds() /
                         static_cast<double>(std::min(workers, side_by_side));
  return {.evaluations = budget.evaluations,
          .passes = std::llround(std::ceil(searching)),
          .verdict_passes = std::llround(std::ceil(judging)),
          .recorded_passes = std::llround(std::floor(recorded)),
          .workers = workers,
          .useful_workers = side_by_side,
          .bytes_per_worker = job.cluster().local().front().plan().total_bytes(),
          .seconds_per_pass = job.pass_seconds(),
          .hours = seconds / 3600};
}

void report_split(const SplitWindows& windows, const Notify& notify) {
  if (windows.copies > 0) {
    notify(fmt::format("Left out {} document{} that others repeat wholly or nearly", windows.copies,
                       windows.copies == 1 ? "" : "s"));
  }
  if (windows.shared_tokens > 0) {
    notify(fmt::format("Cut {} tokens from the held-out text, which shared them with other text",
                       windows.shared_tokens));
  }
}

}  // namespace

SearchOutput run_search(const Model& model, SearchRequest request, const Observer& observer,
                        const std::function<void(const Plan&)>& announce) {
  const Notify& notify = observer.notify;
  Extension extension = make_extension(request, model.config, notify);
  RunFolder folder(request.out);
  if (folder.resumes()) request.settings = with_recorded_needles(request.settings, request.out);
  const Settings& settings = request.settings;
  const Tokenizer tokenizer(request.model_folder);
  const BranchTokens branches = plan_needles(settings, extension, tokenizer).branch_tokens();
  Budget budget{.long_passes = 1};
  std::exception_ptr too_few_passes;
  try {
    budget = plan_budget(settings, request.limits, extension, branches);
  } catch (const InputError&) {
    // They may have been enough for a result of format 1 that the folder holds.
    if (!folder.resumes()) throw;
    too_few_passes = std::current_exception();
  }

  const int64_t length = request.target_length;
  const std::vector<Document> documents =
      read_corpus(request.data, need_of_job(length, request.max_data_tokens), tokenizer, notify);
  check_vocabulary(documents, model);
  const SearchSettings tied = describe(request, extension, model, documents);
  const PassLimits limits{length, branches.at_long, branches.at_long > 0 ? kQuestionPlaces : 0};
  const auto open_job = [&] {
    return Job(model, request, folder, serialise_whole(tied), limits, budget.long_passes, observer);
  };
  folder.check(serialise_whole(tied));
  if (const auto stored =
          folder.resumes() ? sufficient_format_1_result(request.out, budget.evaluations,
                                                        request.limits.holdout_samples, documents)
                           : std::nullopt) {
    // Other ranks wait to be told what to open.
    Plan plan = plan_of(open_job(), request, extension, {}, 0, {});
    plan.documents = std::ssize(documents);
    notify(fmt::format("{} holds this search's finished result, so there is nothing to run",
                       stored->string()));
    if (!request.dry_run) make_text_private(request.out);
    return {plan, read_summary(*stored), *stored};
  }
  if (too_few_passes) std::rethrow_exception(too_few_passes);

  const Sequences inherited = inherited_sequences(request.out, request.init);
  const SplitWindows windows = split_windows(documents, length, settings.seed, inherited);
  report_split(windows, notify);
  Samples samples(settings, extension, windows, tokenizer, request.out / kSamplesFolder, notify);
  const int64_t holdout = std::min(request.limits.holdout_samples, windows.holdout.size());
  const OutputWriter outputs(request, extension, budget.evaluations, holdout);
  const std::optional<int64_t> repeated = outputs.earlier_evaluations();
  Job job = open_job();
  Plan plan = plan_of(job, request, extension, budget, holdout, branches);
  plan.documents = std::ssize(documents);
  plan.search_windows = windows.search.size();
  plan.holdout_windows = windows.holdout.size();
  announce(plan);
  if (request.dry_run) return {plan};

  Scheduler& scheduler = job.begin((plan.passes + plan.verdict_passes) * length);
  store_inherited(request.out, inherited);
  if (const auto start = migrated_start(request.out))
    extension.init = stretch(*start, length, extension);
  double written = 0;
  const auto offer = [&](const std::function<Result()>& so_far) {
    if (scheduler.progress().seconds < written + kSecondsBetweenOutputs) return;
    written = scheduler.progress().seconds;
    outputs.write(so_far());
  };
  Result result = run_stages(
      {settings, extension, model.config.rope.scaling, repeated.value_or(budget.evaluations),
       holdout, samples, job.journal(), scheduler, notify, offer, !repeated},
      {tied, job.dtype()});
  const fs::path holder = outputs.write(result);
  job.end(result.verdict.has_value());
  // An earlier result is given as it was found, at what it cost then.
  return {plan, result.verdict ? read_summary(holder) : std::move(result), holder};
}

}  // namespace ropesearch
