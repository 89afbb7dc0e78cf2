// `ropesearch search`
#include "cli/search.h"

#include <fmt/core.h>

#include <atomic>
#include <csignal>
#include <nlohmann/json.hpp>

#include "cli/progress.h"
#include "search/output/summary.h"
#include "search/run/budget.h"
#include "search/run/folder.h"
#include "search/run/search.h"

namespace ropesearch::cli {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int64_t kMostSamples = 1024;

const Clock::time_point kStarted = Clock::now();
std::atomic<bool> signalled = false;

std::optional<double> time_limit(const Arguments& arguments) {
  if (!arguments.given("time-limit")) return std::nullopt;
  return arguments.seconds("time-limit");
}

// A pass that would end past the time limit is not started.
Scheduler::StopRule stop_rule(std::optional<double> limit) {
  for (const int signal : {SIGINT, SIGTERM, SIGUSR1}) {
    std::signal(signal, [](int) { signalled = true; });
  }
  return [limit](double job_seconds) {
    const std::chrono::duration<double> elapsed = Clock::now() - kStarted;
    return signalled || (limit && elapsed.count() + job_seconds >= *limit);
  };
}

void announce(const Forecast& forecast, int64_t length) {
  const double left =
      std::max(forecast.search_passes + forecast.verdict_passes - forecast.recorded_passes, 0.0);
  say(fmt::format(
      "Budget: {} candidates; at most {} passes of {} tokens, and {} more for the verdict",
      forecast.evaluations, std::ceil(forecast.search_passes), length,
      std::ceil(forecast.verdict_passes)));
  if (forecast.recorded_passes > 0) {
    say(fmt::format("Resuming: {:.0f} passes are in the journal", forecast.recorded_passes));
  }
  say(fmt::format("ETA {}, at about {:.2g} s a pass",
                  format_duration(left * forecast.seconds_per_pass), forecast.seconds_per_pass));
}

void declare(po::options_description& options) {
  add_model_options(options);
  add_data_options(options);
  options.add_options()("target-length", value("N"), "the window to reach, such as 128k")(
      "out", value("DIR"), "the run folder; the same command again resumes it");
  add_search_options(options);
}

ExitCode run(const Arguments& arguments) {
  SearchRequest request = search_request(arguments);
  request.data = arguments.paths("data");
  request.pack = arguments.flag("pack");
  request.model_folder = model_folder(arguments);
  return search(arguments, request);
}

}  // namespace

void add_search_options(po::options_description& options) {
  auto add = options.add_options();
  add("algorithm", value("NAME", "auto"), "auto, longrope or longrope2");
  add("objective", value("NAME", "mixed"), "ppl, needle or mixed");
  add("samples", value("N"), "for each candidate (default: auto 1, longrope 5, longrope2 10)");
  add("max-evals", value("N"), "candidates to score; raising it continues a run");
  add("max-passes", value("N"),
      "passes to spend before the verdict (default: 360 for auto, else the paper's budget)");
  add("time-limit", value("TIME"), "for this invocation, such as 3h30m; exits 75 if it is reached");
  add("holdout-samples", value("N", "16"), "for the verdict, at most");
  add("init", value("RUN"), "start from an earlier run's result");
  add("engine", value("NAME"), "search only what this engine can run; see `export --help`");
  add_needle_options(options);
  add_device_options(options);
}

SearchRequest search_request(const Arguments& arguments) {
  time_limit(arguments);
  const AlgorithmKind& algorithm = find_algorithm(arguments.text("algorithm"));
  SearchRequest request{
      .target_length = arguments.count("target-length", 2),
      .out = arguments.text("out"),
      .settings = {&algorithm, parse_objective(arguments.text("objective")),
                   arguments.optional_count("samples", 1, kMostSamples).value_or(algorithm.samples),
                   needle_count(arguments), arguments.text("needle"),
                   static_cast<uint64_t>(arguments.count("seed", 0, INT64_MAX))},
      .limits = {arguments.optional_count("max-evals", 1, kMostEvaluations),
                 arguments.optional_count("max-passes"),
                 arguments.count("holdout-samples", 1, kMostSamples)},
      .workers = worker_request(arguments)};
  if (arguments.given("init")) request.init = arguments.text("init");
  if (arguments.given("engine")) request.engine = &find_engine(arguments.text("engine"));
  return request;
}

ExitCode search(const Arguments& arguments, const SearchRequest& request) {
  std::optional<ProgressBar> bar;
  int64_t total = 0;
  const Observer observer{.notify = say,
                          .forecast =
                              [&](const Forecast& forecast) {
                                announce(forecast, request.target_length);
                                total =
                                    std::llround(forecast.search_passes + forecast.verdict_passes) *
                                    request.target_length;
                                bar.emplace();
                              },
                          .progress =
                              [&](const Progress& progress) {
                                std::string label(progress.stage);
                                std::ranges::replace(label, '_', ' ');
                                bar->update(label, progress.tokens, total, progress.reused_tokens);
                              },
                          .should_stop = stop_rule(time_limit(arguments))};
  const Json summary = run_search(open_model(arguments, request.model_folder), request, observer);
  bar.reset();

  print_result(arguments, summary, format_summary(summary));
  if (summary.contains("best")) {
    say(fmt::format("Wrote {}, {}, {} and {} in {}", kScalingFile, kConfigFile, kHdf5File,
                    kSummaryFile, request.out.string()));
  }
  if (summary["finished"].get<bool>()) return kDone;
  say("Stopped early, before the verdict. The same command again resumes.");
  return kStoppedEarly;
}

const Command kSearch{"search", "find RoPE factors for a longer window",
                      "ropesearch search --model HuggingFaceTB/SmolLM-135M --data books/ "
                      "--target-length 4k --out run/",
                      declare, run};

}  // namespace ropesearch::cli
