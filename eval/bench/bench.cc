#include "eval/bench/bench.h"

#include <fmt/format.h>

#include <algorithm>
#include <chrono>
#include <cmath>
#include <fstream>
#include <numeric>
#include <random>

#include "eval/model/size.h"
#include "kernels/cpu/cpu_backend.h"
#include "kernels/cpu/peak.h"
#include "kernels/staging.h"

namespace ropesearch {
namespace {

template <class Work>
double seconds_of(const Work& work) {
  const auto start = std::chrono::steady_clock::now();
  work();
  return std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

// Random operands, because a GPU draws less power and runs faster on zeros.
double measure_gpu_peak(Backend& gpu) {
  constexpr int64_t kWidth = 4096;
  constexpr int kProducts = 8;
  const int64_t rows = gpu.preferred_chunk_rows();
  std::mt19937 random(1);
  std::vector<float> values(kWidth * kWidth);
  for (float& value : values) value = std::ldexp(static_cast<float>(random()), -31) - 1;
  std::vector<Token> picks(rows);
  for (int64_t row = 0; row < rows; ++row) picks[row] = static_cast<Token>(row % kWidth);

  Staging stage(gpu);
  const Weight weight = stage.weight(std::move(values), kWidth);
  const Matrix in = stage.operand(rows, kWidth);
  const Matrix out = stage.operand(rows, kWidth);
  gpu.embed(weight, 1, stage.array(picks), in);
  double best = HUGE_VAL;
  for (int trial = 0; trial < 8; ++trial) {
    best = std::min(best, seconds_of([&] {
                      for (int i = 0; i < kProducts; ++i) gpu.linear(in, {weight, {}}, out);
                      gpu.read(out.slice(0, 1));
                    }));
  }
  return 2 * static_cast<double>(kProducts * rows * kWidth * kWidth) / best;
}

}  // namespace

// getrusage would give the peak of a larger process that started this one.
int64_t peak_resident_bytes() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word && word != "VmHWM:";) continue;
  int64_t kibibytes = 0;
  status >> kibibytes;
  return kibibytes * 1024;
}

double pass_flops(const ModelConfig& config, int64_t length) {
  const int64_t rows = length - 1;  // The last token is only a target.
  return measure_model(config).prefill_flops(rows) +
         2 * static_cast<double>(rows) * static_cast<double>(config.hidden * config.vocabulary);
}

double median(std::vector<double> values) {
  std::ranges::sort(values);
  return (values[(values.size() - 1) / 2] + values[values.size() / 2]) / 2;
}

Timing repeat_pass(Evaluator& evaluator, const PassRequest& request, const PassResult& first,
                   Repeats repeats, const std::string& name, const Notify& notify) {
  Timing timing;
  for (int64_t pass = 1; pass <= repeats.count; ++pass) {
    const PassResult result = evaluator.run(request);
    timing.seconds.push_back(result.seconds);
    notify(fmt::format("{} {} of {}: {:.3f} s", name, pass, repeats.count, result.seconds));
    if (result.token_losses != first.token_losses || result.branches != first.branches ||
        result.gradient != first.gradient)
      throw std::runtime_error("two passes gave different results");
  }
  if (repeats.profiled) {
    Profile profile;
    timing.profiled_seconds = evaluator.run(request).seconds;
    timing.kernels = std::move(profile.kernels);
  }
  return timing;
}

PassRequest whole_pass(const Model& model, std::span<const Token> tokens) {
  return {model.config.rope.scaling(std::ssize(tokens)),
          {.context = {{tokens.begin(), tokens.end()}}, .outputs = {.token_losses = true}}};
}

Benchmark run_benchmark(const Model& model, const WorkerRequest& request,
                        std::span<const Token> tokens, Repeats repeats, const Notify& notify) {
  auto gpus = open_gpus(request.device, model.config.attention, notify);
  const bool on_gpu = !gpus.empty();
  auto backend =
      on_gpu ? std::move(gpus[0]) : make_cpu_backend(request.device.dtype.value_or(Dtype::f32));
  const int64_t length = std::ssize(tokens);
  const int64_t free_before = backend->free_bytes();
  Benchmark result{
      .device = backend->name(),
      .dtype = backend->dtype(),
      .attention_path = backend->attention_path(),
      .plan = plan_memory(model, *backend, {length},
                          std::min(free_before, request.max_memory.value_or(INT64_MAX))),
      .flops = pass_flops(model.config, length)};
  result.peak_rate = on_gpu ? measure_gpu_peak(*backend) : measure_cpu_peak();

  Evaluator evaluator(model, std::move(backend), result.plan);
  const PassRequest pass = whole_pass(model, tokens);
  const PassResult first = evaluator.run(pass);
  result.first_seconds = first.seconds;
  result.nll = first.token_losses;
  notify(fmt::format("Warm-up: {:.3f} s", result.first_seconds));
  if (!std::isfinite(mean_loss(result.nll))) {
    throw std::runtime_error("the loss is not a number; check the weights, or try --dtype fp32");
  }
  result.timing = repeat_pass(evaluator, pass, first, repeats, "Pass", notify);
  result.peak_bytes =
      on_gpu ? free_before - evaluator.backend().free_bytes() : peak_resident_bytes();
  return result;
}

double mean_loss(std::span<const float> nll) {
  return std::accumulate(nll.begin(), nll.end(), 0.0) / static_cast<double>(nll.size());
}

LossAgreement compare_losses(std::span<const float> found, std::span<const float> expected) {
  LossAgreement result{.expected_loss = mean_loss(expected)};
  result.relative_difference = std::abs(mean_loss(found) / result.expected_loss - 1);
  for (size_t i = 0; i < expected.size(); ++i) {
    const double difference = std::abs(found[i] - expected[i]);
    result.mean_token_difference += difference / static_cast<double>(expected.size());
    if (std::isnan(difference) || difference > result.largest_token_difference) {
      result.largest_token_difference = difference;
    }
  }
  return result;
}

std::vector<float> cpu_losses(const Model& model, std::span<const Token> tokens) {
  auto cpu = make_cpu_backend();
  const int64_t length = std::ssize(tokens);
  const MemoryPlan plan = plan_memory(model, *cpu, {length}, cpu->free_bytes());
  return Evaluator(model, std::move(cpu), plan).run(whole_pass(model, tokens)).token_losses;
}

}  // namespace ropesearch
