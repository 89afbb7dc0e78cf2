#include "search/stages/search.h"

#include "eval/io/fields.h"
#include "eval/io/serialise.h"
#include "kernels/error.h"
#include "search/results/summary.h"
#include "search/run/format_1.h"
#include "search/run/job.h"
#include "search/run/piped_data.h"
#include "search/stages/chat_choice.h"
#include "search/stages/outputs.h"
#include "search/stages/searched.h"
#include "search/stages/settings.h"
#include "search/stages/stages.h"
#include "search/stages/time_budget.h"
#include "search/stages/verdict.h"

namespace ropesearch {
namespace {

constexpr double kSecondsBetweenOutputs = 30;
constexpr const char* kBudgetKey = "budget";
constexpr const char* kWidthKey = "parallel_contexts";
// For what a short pass does not show of a long one, and of a step.
constexpr double kEstimateMargin = 1.3;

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

// Workers that share the CPU's threads are one device, on which a lone pass has them all.
Speeds estimated_speeds(const Job& job) {
  const auto sharing = static_cast<double>(job.workers_sharing());
  return {.pass_seconds = job.pass_seconds() / sharing,
          .devices = static_cast<double>(job.cluster().size()) / sharing};
}

struct VerdictSize {
  int64_t samples = 0;
  double passes = 0;  // As in VerdictLimit, for its rows.
};

Plan plan_of(const Job& job, const Workload& work, const Budget& budget, VerdictSize verdict) {
  const auto judging = [&](const Workload& priced) {
    return verdict.samples > 0 ? verdict_passes(priced, verdict.samples, verdict.passes) : 0;
  };
  const Speeds speeds = estimated_speeds(job);
  const double all = budget.passes + judging(work);
  const double done = job.recorded_passes();
  const auto hours_of = [&](const Workload& priced) {
    if (!(done < all)) return 0.0;
    return (1 - done / all) / 3600 *
           (search_seconds(priced, budget.evaluations, speeds) +
            judging(priced) * verdict_pass_seconds(speeds));
  };
  Workload streamed = work;
  streamed.costs = work.costs.with_sweeps_at(job.streaming_seconds() / speeds.pass_seconds);
  const int64_t generation = work.settings.algorithm->generation_size * work.settings.samples;
  return {.evaluations = budget.evaluations,
          .passes = std::llround(std::ceil(budget.passes)),
          .verdict_passes = std::llround(std::ceil(judging(work))),
          .recorded_passes = std::llround(std::floor(done)),
          .workers = job.cluster().size(),
          .useful_workers = keeps_contexts(work.method) ? 2 * work.settings.width() : generation,
          .bytes_per_worker = job.cluster().local().front().plan().total_bytes(),
          .seconds_per_pass = job.pass_seconds(),
          .hours = hours_of(streamed),
          .pass_equivalents = all,
          .method = std::string(name_of(work.method)),
          .steps = budget.steps + budget.gain_steps,
          .streamed_bytes = job.cluster().local().streamed_bytes(),
          .streaming_hours = hours_of(streamed) - hours_of(work)};
}

// The plan that the run has recorded, unless the user now asks for other limits.
std::optional<TimeBudget> time_budget_for(const Workload& work, const SearchRequest& request,
                                          const Json& stored, int64_t holdout_windows,
                                          const ModelConfig& config, const Job& job,
                                          const Observer& observer) {
  const Limits& limits = request.limits;
  if (limits.max_evals || limits.max_passes) return std::nullopt;
  if (stored.contains(kBudgetKey)) {
    const auto plan = deserialise<TimeBudget>(stored[kBudgetKey]);
    if (limits.seconds.value_or(plan.seconds) == plan.seconds) return plan;
  }
  if (!limits.seconds) return std::nullopt;
  const auto asked = [&] {
    const std::chrono::duration<double> spent = std::chrono::steady_clock::now() - observer.began;
    return TimeRequest{*limits.seconds, spent.count(), job.recorded_seconds(), holdout_windows,
                       limits.holdout_samples};
  };
  const Speeds estimate = estimated_speeds(job);
  // Measuring takes two passes, which may be longer than the whole budget.
  if (2 * estimate.pass_seconds > *limits.seconds) {
    refuse_budget(*limits.seconds, kEstimateMargin * least_budget(work, asked(), estimate));
  }
  observer.notify("Timing a pass and a step, to plan for --budget");
  Speeds speeds = measure_speeds(work, config, job.cluster().local());
  speeds.devices = estimate.devices;
  return plan_time(work, asked(), speeds);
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
  if (!settings.parallel_contexts)
    request.settings.parallel_contexts = recorded.count(kWidthKey, 1);
  const Json width = settings.width() > 1 ? Json(settings.width()) : Json();
  folder.check({{kWidthKey, width}});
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
    Plan plan = plan_of(open_job(), work, {}, {});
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
  job.record(kWidthKey, width);
  std::optional<TimeBudget> timed = time_budget_for(work, request, stored_settings,
                                                    windows.holdout.size(), config, job, observer);
  const Budget budget = timed ? budget_for(work, timed->evaluations) : plan_budget(work, limits);
  const int64_t holdout = std::min(
      limits.holdout_samples.value_or(timed ? timed->holdout_samples : kDefaultHoldoutSamples),
      windows.holdout.size());
  const OutputWriter outputs(request, extension, budget.evaluations, holdout);
  const std::optional<int64_t> repeated = outputs.earlier_evaluations();
  VerdictSize verdict{holdout, limits.holdout_samples ? INFINITY : kDefaultHoldoutPasses};
  Plan plan = plan_of(job, work, budget, verdict);
  if (timed) {
    // The verdict takes what the search leaves.
    const double left = timed->passes_left(job.recorded_seconds());
    const double searching = std::max(budget.passes - job.recorded_passes(), 0.0);
    plan.pass_equivalents = budget.passes + std::max(left - searching, 1.0);
    plan.verdict_passes = std::llround(std::ceil(plan.pass_equivalents - budget.passes));
    plan.hours = left * timed->verdict_pass_seconds / 3600;
  }
  if (keeps_contexts(work.method) && settings.width() > plan.workers) {
    notify(fmt::format(
        "Warning: {} parallel contexts on {} workers. Most steps will read their contexts again, "
        "and take many times as long",
        settings.width(), plan.workers));
  }
  plan.documents = std::ssize(documents);
  plan.search_windows = windows.search.size();
  plan.holdout_windows = windows.holdout.size();
  notify("Method: " + explain(work.method, !extension.gains.empty()));
  announce(plan);
  if (request.dry_run) return {plan};

  Scheduler& scheduler = job.begin(plan.pass_equivalents,
                                   [&](const PassInput& input) { return work.costs.of(input); });
  store_inherited(request.out, inherited);
  keep_piped_data(request, documents, tokenizer.bos());
  if (const auto start = migrated_start(request.out))
    extension.init = stretch(*start, length, extension);
  double written = 0;
  const auto offer = [&](const std::function<Result()>& so_far) {
    if (scheduler.progress().seconds < written + kSecondsBetweenOutputs) return;
    written = scheduler.progress().seconds;
    outputs.write(so_far());
  };
  const auto verdict_limit = [&]() -> VerdictLimit {
    if (!timed || limits.holdout_samples) return {verdict.passes};
    if (!timed->verdict_passes) {
      timed->verdict_passes = timed->passes_left(job.journal().seconds());
      job.record(kBudgetKey, serialise_whole(*timed));
    }
    return {*timed->verdict_passes, true};
  };
  Result result;
  fs::path holder;
  job.watch([&] {
    if (timed) job.record(kBudgetKey, serialise_whole(*timed));
    scheduler.on_one_kind([&] {
      result =
          run_stages({work, config.rope.scaling, repeated.value_or(budget.evaluations), holdout,
                      verdict_limit, samples, job.journal(), scheduler, notify, offer, !repeated},
                     {tied, job.dtype(), windows.held_out});
    });
    holder = outputs.write(result);
  });
  job.end(result.verdict.has_value());
  // An earlier result is given as it was found, at what it cost then.
  return {plan, result.verdict ? read_summary(holder) : std::move(result), holder};
}

}  // namespace ropesearch
