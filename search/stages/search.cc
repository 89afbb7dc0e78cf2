#include "search/stages/search.h"

#include "eval/io/fields.h"
#include "eval/io/serialise.h"
#include "kernels/error.h"
#include "search/results/summary.h"
#include "search/run/format_1.h"
#include "search/run/job.h"
#include "search/stages/chat_choice.h"
#include "search/stages/outputs.h"
#include "search/stages/searched.h"
#include "search/stages/settings.h"
#include "search/stages/stages.h"
#include "search/stages/verdict.h"

namespace ropesearch {
namespace {

constexpr double kSecondsBetweenOutputs = 30;

// The method that the run has recorded, or else the best that the model allows.
Method preferred_method(const SearchRequest& request, const ModelConfig& config,
                        const Fields& recorded) {
  if (request.readjust) return Method::readjustment;
  if (request.settings.algorithm->paper_evaluations) return Method::paper;
  if (recorded.has("method")) return parse_method(recorded.text("method"));
  return has_gradients(config) ? Method::gradients : Method::kept_evolution;
}

PassLimits limits_for(Method method, const Extension& extension, const QuestionTokens& questions) {
  PassLimits limits{extension.target_length, std::max(questions.at_long, questions.at_short),
                    questions.at_long > 0 ? kQuestionPlaces : 0};
  if (!has_limit(method)) return limits;
  const BatchSize size(extension, questions);
  limits.branch_rows = std::max({limits.branch_rows, size.long_rows(), size.all_short_rows()});
  limits.branch_points += kStretches;
  limits.reference_rows = size.all_short_rows();
  // The long one, and a short one under the scaling and untouched.
  if (keeps_contexts(method)) limits.kept_contexts = 3;
  if (method == Method::gradients)
    limits.gradient_rows = std::max(size.long_rows(), size.short_rows());
  return limits;
}

// How often the search and the verdict go through the weights.
struct Sweeps {
  double search = 0;
  double verdict = 0;
};

Sweeps count_sweeps(const Workload& work, const Budget& budget, int64_t holdout, double passes) {
  Workload counted = work;
  counted.costs = work.costs.with_sweeps_at(1);
  return {budget_for(counted, budget.evaluations).passes - budget.passes,
          verdict_passes(counted, holdout, passes) - verdict_passes(work, holdout, passes)};
}

Plan plan_of(const Job& job, const Workload& work, const Budget& budget, double judging,
             const Sweeps& sweeps = {}) {
  const int64_t side_by_side = work.settings.algorithm->generation_size * work.settings.samples;
  const int64_t workers = job.cluster().size();
  const double all = budget.passes + judging;
  const auto hours_of = [&](double searching, double total, double done, double seconds_each) {
    // Work on a kept context stays with one worker.
    const double serial = keeps_contexts(work.method) ? searching : 0;
    const double waited =
        std::max(serial - done, 0.0) + std::max(total - std::max(serial, done), 0.0) /
                                           static_cast<double>(std::min(workers, side_by_side));
    return waited * seconds_each / 3600;
  };
  const double done = job.recorded_passes();
  const double all_sweeps = sweeps.search + sweeps.verdict;
  const double streaming = hours_of(sweeps.search, all_sweeps,
                                    all > 0 ? all_sweeps * done / all : 0, job.streaming_seconds());
  return {.evaluations = budget.evaluations,
          .passes = std::llround(std::ceil(budget.passes)),
          .verdict_passes = std::llround(std::ceil(judging)),
          .recorded_passes = std::llround(std::floor(done)),
          .workers = workers,
          .useful_workers = side_by_side,
          .bytes_per_worker = job.cluster().local().front().plan().total_bytes(),
          .seconds_per_pass = job.pass_seconds(),
          .hours = hours_of(budget.passes, all, done, job.pass_seconds()) + streaming,
          .pass_equivalents = all,
          .method = std::string(name_of(work.method)),
          .steps = budget.steps + budget.gain_steps,
          .streamed_bytes = job.cluster().local().streamed_bytes(),
          .streaming_hours = streaming};
}

Chat chat_for(const SearchRequest& request, const Model& model, const Notify& notify) {
  if (request.settings.objective == Objective::ppl) return request.settings.chat;
  const std::optional<bool> recorded = recorded_chat(request.out);
  if (recorded && request.use_template && recorded != request.use_template) {
    throw InputError("{} was started {} the chat template; keep to that, or give a new --out",
                     request.out.string(), *recorded ? "with" : "without");
  }
  return settle_chat(
      request.settings.chat, recorded ? recorded : request.use_template, request.model_folder,
      [&](const ChatFrame& frame) { return answers_better_in(frame, model, request); }, notify);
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
  const int64_t length = request.target_length = extension.target_length;
  RunFolder folder(request.out);
  if (folder.resumes()) request.settings = with_recorded_needles(request.settings, request.out);
  request.settings.chat = chat_for(request, model, notify);
  const Settings& settings = request.settings;
  const Limits& limits = request.limits;
  const Tokenizer tokenizer(request.model_folder);
  const Json stored_settings = folder.resumes() ? read_settings(request.out) : Json::object();
  const Fields recorded(stored_settings, (request.out / kSettingsFile).string());
  const ModelConfig& config = model.config;
  Workload work{settings, extension, preferred_method(request, config, recorded),
                Costs(measure_model(config), config.hidden * config.vocabulary, length),
                plan_needles(settings, extension, tokenizer).questions()};

  // A run from before there were templates has read special tokens in its text as such.
  const bool plain = !folder.resumes() || recorded.has("chat");
  const std::vector<Document> documents =
      read_corpus(request.data, need_of_job(length, request.max_data_tokens),
                  plain ? tokenizer.for_plain_text() : tokenizer, notify);
  check_vocabulary(documents, model);
  const SearchSettings tied = describe(request, extension, model, documents);
  const auto open_job = [&] {
    std::optional<PassLimits> fallback;
    if (keeps_contexts(work.method) && !recorded.has("method"))
      fallback = limits_for(Method::exact, extension, work.questions);
    return Job(model, request, folder, serialise_whole(tied),
               limits_for(work.method, extension, work.questions), observer, fallback);
  };
  folder.check(serialise_whole(tied));
  const AskedLimits asked{limits.max_evals, limits.max_passes,
                          settings.algorithm->paper_evaluations, limits.holdout_samples};
  if (const auto stored = folder.resumes()
                              ? sufficient_format_1_result(request.out, asked, documents)
                              : std::nullopt) {
    // Other ranks wait to be told what to open.
    Plan plan = plan_of(open_job(), work, {}, 0);
    plan.documents = std::ssize(documents);
    notify(fmt::format("{} holds this search's finished result, so there is nothing to run",
                       stored->string()));
    if (!request.dry_run) {
      make_text_private(request.out);
      follow_model(request);
    }
    return {plan, read_summary(*stored), *stored};
  }

  const Sequences inherited =
      inherited_sequences(request.out, request.init ? request.init : request.readjust);
  const SplitWindows windows = split_windows(documents, length, settings.seed, inherited);
  report_split(windows, notify);
  Samples samples(settings, extension, windows, tokenizer, request.out / kSamplesFolder, notify);
  Job job = open_job();
  if (keeps_contexts(work.method) && job.limits().kept_contexts == 0) work.method = Method::exact;
  if (!keeps_contexts(work.method)) extension.gains.clear();
  job.record("method", name_of(work.method));
  const Budget budget = plan_budget(work, limits);
  const int64_t holdout =
      std::min(limits.holdout_samples.value_or(kDefaultHoldoutSamples), windows.holdout.size());
  const double holdout_passes = limits.holdout_samples ? INFINITY : kDefaultHoldoutPasses;
  const OutputWriter outputs(request, extension, budget.evaluations, holdout);
  const std::optional<int64_t> repeated = outputs.earlier_evaluations();
  Plan plan = plan_of(job, work, budget, verdict_passes(work, holdout, holdout_passes),
                      count_sweeps(work, budget, holdout, holdout_passes));
  plan.documents = std::ssize(documents);
  plan.search_windows = windows.search.size();
  plan.holdout_windows = windows.holdout.size();
  notify("Method: " + explain(work.method, !extension.gains.empty()));
  announce(plan);
  if (request.dry_run) return {plan};

  Scheduler& scheduler = job.begin(plan.pass_equivalents,
                                   [&](const PassInput& input) { return work.costs.of(input); });
  store_inherited(request.out, inherited);
  if (const auto start = migrated_start(request.out))
    extension.init = stretch(*start, length, extension);
  double written = 0;
  const auto offer = [&](const std::function<Result()>& so_far) {
    if (scheduler.progress().seconds < written + kSecondsBetweenOutputs) return;
    written = scheduler.progress().seconds;
    outputs.write(so_far());
  };
  Result result =
      run_stages({work, config.rope.scaling, repeated.value_or(budget.evaluations), holdout,
                  holdout_passes, samples, job.journal(), scheduler, notify, offer, !repeated},
                 {tied, job.dtype(), windows.held_out});
  const fs::path holder = outputs.write(result);
  job.end(result.verdict.has_value());
  // An earlier result is given as it was found, at what it cost then.
  return {plan, result.verdict ? read_summary(holder) : std::move(result), holder};
}

}  // namespace ropesearch
