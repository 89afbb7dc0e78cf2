// `ropesearch search`
#include "cli/search.h"

#include <fmt/format.h>

#include "cli/progress.h"
#include "eval/io/serialise.h"
#include "kernels/error.h"
#include "search/engines/engines.h"
#include "search/report/advice.h"
#include "search/results/table.h"
#include "search/run/folder.h"
#include "search/run/piped_data.h"
#include "search/run/result_folder.h"
#include "search/stages/budget.h"
#include "search/stages/search.h"

namespace ropesearch::cli {
namespace {

constexpr int64_t kMostSamples = 1024;
constexpr int64_t kMostParallelContexts = 64;

void announce(const Plan& plan) {
  say(fmt::format("Text: {} documents; {} windows to search on, and {} held out", plan.documents,
                  plan.search_windows, plan.holdout_windows));
  say(fmt::format(
      "Budget: {} candidates{}; at most {} pass equivalents, and {} more for the verdict",
      plan.evaluations, plan.steps > 0 ? fmt::format(" and {} steps", plan.steps) : "", plan.passes,
      plan.verdict_passes));
  if (plan.recorded_passes > 0)
    say(fmt::format("Resuming: {} passes are in the journal", plan.recorded_passes));
  if (plan.workers > plan.useful_workers && plan.steps == 0) {
    say(
        fmt::format("A generation has {} passes for {} workers; raise --samples and --max-passes "
                    "to use them all",
                    plan.useful_workers, plan.workers));
  } else if (plan.workers > plan.useful_workers) {
    say(fmt::format("A step has {} passes for {} workers; --parallel-contexts {} uses them all",
                    plan.useful_workers, plan.workers, plan.workers));
  }
  say(fmt::format("ETA {}, at about {:.2g} s a pass for each worker",
                  format_duration(3600 * plan.hours), plan.seconds_per_pass));
}

std::string format_plan(const Plan& plan) {
  return fmt::format(
      "The model, the data and the output folder are fine.\neligible documents {}\nmemory {} for "
      "each of {} "
      "workers\npass equivalents {}, and {} for the verdict\nestimated hours {:.3g}{}\n",
      plan.documents, format_bytes(plan.bytes_per_worker), plan.workers, plan.passes,
      plan.verdict_passes, plan.hours,
      plan.streamed_bytes > 0
          ? fmt::format(", of which {:.3g} stream the weights", plan.streaming_hours)
          : "");
}

void declare(po::options_description& options) {
  add_model_options(options);
  add_data_options(options);
  options.add_options()("target-length", value("N"), "the window to reach, such as 128k")(
      "out", value("DIR"), "the run folder; the same command again resumes it")(
      "dry-run", po::bool_switch(), "check everything and print the plan, but create nothing");
  add_search_options(options);
}

ExitCode run(const Arguments& arguments) {
  return run_job(arguments, [&](const Observer& observer) {
    SearchRequest request = search_request(arguments);
    request.data = corpus_source(arguments);
    recall_piped_data(request, say);
    request.dry_run = arguments.flag("dry-run");
    find_job_model(arguments, request);
    return search(arguments, request, observer);
  });
}

}  // namespace

void add_search_options(po::options_description& options) {
  auto add = options.add_options();
  add_choice(options, "algorithm", algorithm_names(), "auto");
  add_choice(options, "objective", {"ppl", "needle", "mixed"}, "mixed");
  add("samples", value("N"), "for each candidate (default: auto 1, longrope 5, longrope2 10)");
  add("max-evals", value("N"), "candidates to score; raising it continues a run");
  add("max-passes", value("N"),
      "pass equivalents to spend before the verdict (default: for auto 56, or what 32 candidates "
      "take; else the paper's budget)");
  add("budget", value("TIME"),
      "in place of those two, plan the search and its verdict to end within this, such as 30m");
  add("parallel-contexts", value("N"),
      "contexts that each step asks at once, in fewer and longer steps; at most one for each GPU "
      "(default: 1)");
  add("holdout-samples", value("N"), "for the verdict (default: what 34 passes buy, at most 8)");
  add("no-gains", po::bool_switch(), "search only what a config can hold, and no head gains");
  add("max-short-loss", value("PERCENT"),
      "the most that a winner may raise the loss on short text (default: what the best closed form "
      "costs)");
  add("readjust", value("RUN"), "keep that run's long factors, and search only the short ones");
  add("init", value("RUN"), "start from an earlier run's result");
  add_choice(options, "engine", engine_names(), nullptr,
             "search only what this engine can run: {}");
  add_job_options(options);
}

SearchRequest search_request(const Arguments& arguments) {
  const AlgorithmKind& algorithm = find_algorithm(arguments.text("algorithm"));
  const bool readjusts = arguments.given("readjust");
  for (const char* name : {"max-short-loss", "readjust", "parallel-contexts"}) {
    if (arguments.given(name) && algorithm.paper_evaluations)
      throw InputError("--{} is for --algorithm auto; {} keeps to its paper", name, algorithm.name);
  }
  for (const char* name : {"init", "engine", "max-short-loss"}) {
    if (readjusts && arguments.given(name))
      throw InputError("--{} does not go with --readjust, which holds the long factors", name);
  }
  for (const char* name : {"max-evals", "max-passes"}) {
    if (arguments.given("budget") && arguments.given(name))
      throw InputError("--budget and --{} both say how much to search; give one", name);
  }
  const int64_t length =
      readjusts && !arguments.given("target-length") ? 0 : arguments.count("target-length", 2);
  SearchRequest request{run_request(arguments), length};
  request.settings = {
      &algorithm,
      parse_objective(arguments.text("objective")),
      arguments.optional_count("samples", 1, kMostSamples).value_or(algorithm.samples),
      needle_count(arguments),
      needle_wording(arguments),
      static_cast<uint64_t>(arguments.count("seed", 0, INT64_MAX)),
      chat_of(arguments),
      arguments.flag("no-gains"),
      arguments.optional_number("max-short-loss"),
      arguments.optional_count("parallel-contexts", 1, kMostParallelContexts)};
  request.limits = {arguments.optional_count("max-evals", 1, kMostEvaluations),
                    arguments.optional_count("max-passes"),
                    arguments.optional_count("holdout-samples", 1, kMostSamples)};
  if (arguments.given("budget")) request.limits.seconds = arguments.seconds("budget");
  if (!std::isfinite(request.limits.seconds.value_or(0)))
    throw InputError("--budget needs a time, such as 30m");
  if (arguments.given("init")) request.init = arguments.text("init");
  if (readjusts) request.readjust = arguments.text("readjust");
  if (arguments.given("engine")) request.engine = &find_engine(arguments.text("engine"));
  return request;
}

ExitCode search(const Arguments& arguments, const SearchRequest& request,
                const Observer& observer) {
  const auto [plan, result, folder] =
      run_search(open_model(arguments, request.model_folder), request, observer, announce);
  if (request.dry_run) {
    print_result(arguments, serialise_whole(plan), format_plan(plan));
    return kDone;
  }
  const bool newest =
      result.verdict && folder != request.out && folder == finished_results(request.out).back();
  if (result.winners) {
    say(fmt::format(
        "{}, {}{}, {} and {} are in {}{}", kScalingFile,
        fs::exists(folder / kGainsFile) ? fmt::format("{}, ", kGainsFile) : "", kConfigFile,
        kHdf5File, kSummaryFile, folder.string(),
        newest ? fmt::format(", and with {} in {}", kReportFile, request.out.string()) : ""));
  } else {
    say("No candidate has been scored yet");
  }
  const Json summary = read_json(folder / kSummaryFile);
  const fs::path named = newest ? request.out : folder;
  print_result(arguments, summary,
               format_advice(advise_on_search(named, read_settings(named), summary)) +
                   format_summary(result));
  if (result.verdict) return kDone;
  say("Stopped early, before the verdict. The same command again resumes.");
  return kStoppedEarly;
}

const Command kSearch{"search", "find RoPE factors for a longer window",
                      "ropesearch search --model HuggingFaceTB/SmolLM-135M --data books/ "
                      "--target-length 4k --out run/",
                      declare, run};

}  // namespace ropesearch::cli
