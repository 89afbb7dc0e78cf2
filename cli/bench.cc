// `ropesearch bench`
#include "eval/bench/bench.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/bench_text.h"
#include "cli/commands.h"
#include "cli/progress.h"
#include "eval/bench/branches.h"
#include "eval/bench/shapes.h"
#include "kernels/cuda/profiled_device.h"
#include "kernels/error.h"
#include "search/run/cost.h"
#include "search/stages/inspect.h"

namespace ropesearch::cli {
namespace {

// A quarter of it has room for a question.
constexpr int64_t kLeastSearchedLength = 256;

void declare(po::options_description& options) {
  add_model_options(options);
  add_choice(options, "shape", shape_names(), "smollm2-135m",
             "without --model, random weights in the shape of {}");
  auto add = options.add_options();
  add("length", value("N", "4k"), "tokens in a pass");
  add("repeats", value("N", "3"), "timed passes, after one that warms up");
  add("branches", value("N", "64"),
      "also time the pass with this many branches of 12 tokens; 0 leaves it out");
  add("kept-rows", value("N", "256"),
      "also time this many rows on a kept context, and their gradient; 0 leaves it out");
  add("profile", po::bool_switch(), "also give the time by kernel, from one more of each pass");
  add("check", po::bool_switch(), "also compare every token's loss with the CPU's in fp32");
  add_device_options(options);
}

// The time that is in no kernel goes to the host, and to launches.
Json profile_of(const Timing& timing) {
  std::vector<std::pair<std::string, Profile::Entry>> kernels(timing.kernels.begin(),
                                                              timing.kernels.end());
  double between = timing.profiled_seconds;
  for (const auto& [name, entry] : kernels) between -= entry.seconds;
  kernels.emplace_back("between kernels", Profile::Entry{0, between});
  std::ranges::sort(kernels, std::greater(), [](const auto& one) { return one.second.seconds; });
  Json rows = Json::array();
  for (const auto& [name, entry] : kernels) {
    rows.push_back({{"kernel", name},
                    {"calls", entry.calls},
                    {"seconds", entry.seconds},
                    {"share", entry.seconds / timing.profiled_seconds}});
  }
  return rows;
}

Json times_of(const Timing& timing, double flops, const Benchmark& plain) {
  const double seconds = median(timing.seconds);
  Json times = {{"seconds", seconds},
                {"pass_seconds", timing.seconds},
                {"share_of_peak", flops / seconds / plain.peak_rate}};
  if (!timing.kernels.empty()) times["profile"] = profile_of(timing);
  return times;
}

Json describe(const Benchmark& result, const ModelConfig& config) {
  const double seconds = median(result.timing.seconds);
  Json report = {{"device", result.device},
                 {"dtype", name_of(result.dtype)},
                 {"attention", result.attention_path},
                 {"length", result.plan.limits.length},
                 {"chunk_rows", result.plan.shape.chunk_rows},
                 {"streamed_layers", config.layers - result.plan.resident_layers},
                 {"first_pass_seconds", result.first_seconds},
                 {"tokens_per_second", static_cast<double>(result.plan.limits.length) / seconds},
                 {"tflops", result.flops / seconds / 1e12},
                 {"peak_tflops", result.peak_rate / 1e12},
                 {"planned_bytes", result.plan.total_bytes()},
                 {"peak_bytes", result.peak_bytes},
                 {"loss", mean_loss(result.nll)}};
  report.update(times_of(result.timing, result.flops, result));
  return report;
}

void add_branches(Json& report, const ModelConfig& config, const BranchWork& work,
                  const BranchBenchmark& result, const Benchmark& plain) {
  const int64_t length = plain.plan.limits.length;
  const Costs costs(measure_model(config), config.hidden * config.vocabulary, length);
  TimedWork timed{length, median(plain.timing.seconds), work.kept_rows};
  if (!result.with_branches.seconds.empty()) {
    const double rows = costs.kept_rows(length, work.branches * (kBenchBranchTokens - 1), false);
    report["branches"] = times_of(result.with_branches, (1 + rows) * costs.pass_flops(), plain);
    report["branches"].update(
        {{"count", work.branches},
         {"tokens_each", kBenchBranchTokens},
         {"added_share", median(result.with_branches.seconds) / timed.pass_seconds - 1}});
  }
  const auto add_rows = [&](const char* key, const Timing& timing, bool gradient) {
    if (timing.seconds.empty()) return 0.0;
    const double seconds = median(timing.seconds);
    const double flops = costs.kept_rows(length, work.kept_rows, gradient) * costs.pass_flops();
    report[key] = times_of(timing, flops, plain);
    report[key].update({{"rows", work.kept_rows}, {"share_of_pass", seconds / timed.pass_seconds}});
    return seconds;
  };
  timed.rows_seconds = add_rows("kept", result.on_kept, false);
  timed.gradient_seconds = add_rows("gradient", result.with_gradient, true);
  if (timed.rows_seconds == 0) return;
  report["kept"].update({{"on_host", result.kept_on_host},
                         {"planned_bytes", result.planned_bytes},
                         {"peak_bytes", result.peak_bytes > 0 ? Json(result.peak_bytes) : Json()}});
  if (length < kLeastSearchedLength) return;
  const TimedSearch search = time_default_search(config, timed);
  report["kept"]["candidates_per_second"] = 1 / search.candidate_seconds;
  report["search"] = {{"original_length", search.original_length},
                      {"evaluations", search.evaluations},
                      {"steps", search.steps},
                      {"pass_equivalents", search.pass_equivalents},
                      {"seconds", search.seconds},
                      {"share_of_peak", search.flops / search.seconds / plain.peak_rate}};
}

ExitCode run(const Arguments& arguments) {
  const bool named = !arguments.given("model");
  if (!named && arguments.given("shape")) throw InputError("give --model or --shape, not both");
  WorkerRequest request = worker_request(arguments);
  const int64_t length = arguments.count("length", 2);
  const Repeats repeats{arguments.count("repeats", 1, 1 << 20), arguments.flag("profile")};
  if (repeats.profiled) request.device.find = [] { return cuda::profiled(cuda::find_gpus()); };
  const BranchWork work{arguments.count("branches", 0, 1 << 16),
                        arguments.count("kept-rows", 0, 1 << 20)};
  const uint64_t seed = arguments.count("seed", 0, INT64_MAX);
  const Json shape = named ? shape_config(arguments.text("shape")) : Json();
  const Model model = named ? random_model(parse_config(shape, "--shape"), seed)
                            : open_model(arguments, model_folder(arguments));
  const std::vector<Token> tokens = random_tokens(model.config, length, seed);

  const Benchmark result = run_benchmark(model, request, tokens, repeats, say);
  Json report = describe(result, model.config);
  add_branches(report, model.config, work,
               run_branch_benchmark(model, request, tokens, work, repeats, say), result);
  if (arguments.flag("check")) {
    say("Scoring the same tokens on the CPU");
    const LossAgreement agreement = compare_losses(result.nll, cpu_losses(model, tokens));
    report["cpu_loss"] = agreement.expected_loss;
    report["relative_difference"] = agreement.relative_difference;
    report["mean_token_difference"] = agreement.mean_token_difference;
    report["largest_token_difference"] = agreement.largest_token_difference;
  }
  if (named) report["config"] = shape;
  if (arguments.flag("json")) {
    std::cout << report << "\n";
  } else {
    print_benchmark(report);
  }
  return kDone;
}

}  // namespace

const Command kBench{"bench", "time a pass, a step and a whole search on one device",
                     "ropesearch bench --shape llama-3-8b --length 128k --device cuda:0", declare,
                     run};

}  // namespace ropesearch::cli
