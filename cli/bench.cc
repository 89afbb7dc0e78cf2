// `ropesearch bench`
#include "eval/bench/bench.h"

#include <iostream>
#include <nlohmann/json.hpp>

#include "cli/commands.h"
#include "cli/progress.h"
#include "eval/bench/branches.h"
#include "eval/bench/shapes.h"
#include "kernels/error.h"

namespace ropesearch::cli {
namespace {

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
  add("check", po::bool_switch(), "also compare every token's loss with the CPU's in fp32");
  add_device_options(options);
}

Json describe(const Benchmark& result, const ModelConfig& config) {
  const double seconds = median(result.seconds);
  return {{"device", result.device},
          {"dtype", name_of(result.dtype)},
          {"attention", result.attention_path},
          {"length", result.plan.limits.length},
          {"chunk_rows", result.plan.shape.chunk_rows},
          {"streamed_layers", config.layers - result.plan.resident_layers},
          {"seconds", seconds},
          {"first_pass_seconds", result.first_seconds},
          {"pass_seconds", result.seconds},
          {"tokens_per_second", static_cast<double>(result.plan.limits.length) / seconds},
          {"tflops", result.flops / seconds / 1e12},
          {"peak_tflops", result.peak_rate / 1e12},
          {"share_of_peak", result.flops / seconds / result.peak_rate},
          {"planned_bytes", result.plan.total_bytes()},
          {"peak_bytes", result.peak_bytes},
          {"loss", mean_loss(result.nll)}};
}

void add_branches(Json& report, const BranchWork& work, const BranchBenchmark& result,
                  double pass_seconds) {
  if (!result.with_branches.empty()) {
    const double seconds = median(result.with_branches);
    report["branches"] = {{"count", work.branches},
                          {"tokens_each", kBenchBranchTokens},
                          {"seconds", seconds},
                          {"pass_seconds", result.with_branches},
                          {"added_share", seconds / pass_seconds - 1}};
  }
  if (!result.on_kept.empty()) {
    const double seconds = median(result.on_kept);
    report["kept"] = {{"rows", work.kept_rows},
                      {"on_host", result.kept_on_host},
                      {"seconds", seconds},
                      {"pass_seconds", result.on_kept},
                      {"share_of_pass", seconds / pass_seconds}};
  }
  if (!result.with_gradient.empty()) {
    const double seconds = median(result.with_gradient);
    report["gradient"] = {{"rows", work.kept_rows},
                          {"seconds", seconds},
                          {"pass_seconds", result.with_gradient},
                          {"share_of_pass", seconds / pass_seconds}};
  }
}

void print_branches(const Json& report) {
  if (report.contains("branches")) {
    const Json& row = report["branches"];
    fmt::print("branches     {} of {} tokens: {:.3f} s, {:+.1f}% on the pass\n",
               row["count"].dump(), kBenchBranchTokens, row["seconds"].get<double>(),
               100 * row["added_share"].get<double>());
  }
  if (report.contains("kept")) {
    const Json& row = report["kept"];
    fmt::print("kept context {} rows under another scaling: {:.3f} s, 1/{:.1f} of a pass{}\n",
               row["rows"].dump(), row["seconds"].get<double>(),
               1 / row["share_of_pass"].get<double>(),
               row["on_host"].get<bool>() ? ", from host memory" : "");
  }
  if (report.contains("gradient")) {
    const Json& row = report["gradient"];
    fmt::print("gradient     of the same rows: {:.3f} s, 1/{:.1f} of a pass\n",
               row["seconds"].get<double>(), 1 / row["share_of_pass"].get<double>());
  }
}

void print_text(const Json& report) {
  const auto text = [&](const char* key) { return report[key].get<std::string>(); };
  const auto whole = [&](const char* key) { return report[key].get<int64_t>(); };
  const auto real = [&](const char* key) { return report[key].get<double>(); };
  fmt::print("device       {}, {}, {} attention\n", text("device"), text("dtype"),
             text("attention"));
  fmt::print("pass         {} tokens in {:.3f} s; chunks of {} rows, {} layers streamed\n",
             whole("length"), real("seconds"), whole("chunk_rows"), whole("streamed_layers"));
  fmt::print("tokens/s     {:.0f}\n", real("tokens_per_second"));
  fmt::print("TFLOP/s      {:.4g}, {:.0f}% of a measured peak of {:.4g}\n", real("tflops"),
             100 * real("share_of_peak"), real("peak_tflops"));
  fmt::print("peak memory  {}\n", format_bytes(whole("peak_bytes")));
  fmt::print("loss         {:.6f}\n", real("loss"));
  print_branches(report);
  if (!report.contains("cpu_loss")) return;
  fmt::print("CPU's loss   {:.6f}, {:.4f}% away; a token differs by {:.2g}, and {:.2g} at most\n",
             real("cpu_loss"), 100 * real("relative_difference"), real("mean_token_difference"),
             real("largest_token_difference"));
}

ExitCode run(const Arguments& arguments) {
  const bool named = !arguments.given("model");
  if (!named && arguments.given("shape")) throw InputError("give --model or --shape, not both");
  const WorkerRequest request = worker_request(arguments);
  const int64_t length = arguments.count("length", 2);
  const int64_t repeats = arguments.count("repeats", 1, 1 << 20);
  const BranchWork work{arguments.count("branches", 0, 1 << 16),
                        arguments.count("kept-rows", 0, 1 << 20)};
  const uint64_t seed = arguments.count("seed", 0, INT64_MAX);
  const Json shape = named ? shape_config(arguments.text("shape")) : Json();
  const Model model = named ? random_model(parse_config(shape, "--shape"), seed)
                            : open_model(arguments, model_folder(arguments));
  const std::vector<Token> tokens = random_tokens(model.config, length, seed);

  const Benchmark result = run_benchmark(model, request, tokens, repeats, say);
  Json report = describe(result, model.config);
  add_branches(report, work, run_branch_benchmark(model, request, tokens, work, repeats, say),
               median(result.seconds));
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
    print_text(report);
  }
  return kDone;
}

}  // namespace

const Command kBench{
    "bench", "measure the speed and memory of a pass and its branches on one device",
    "ropesearch bench --shape llama-3-8b --length 128k --device cuda:0", declare, run};

}  // namespace ropesearch::cli
