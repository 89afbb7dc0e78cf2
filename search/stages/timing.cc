#include "search/stages/timing.h"

#include "eval/bench/branches.h"
#include "eval/bench/shapes.h"

namespace ropesearch {
namespace {

// The passes that run side by side, taken over a race's rounds and over the verdict's.
constexpr double kDevicesInRace = 3;
constexpr double kDevicesInVerdict = 6;

// A step's two batches.
std::array<PassInput, 2> batches_of(const Workload& work, const ModelConfig& config,
                                    const Scaling& scaling) {
  const int64_t length = work.extension.target_length;
  const int64_t window = work.extension.rotary.original_length;
  const BatchSize size(work.extension, work.questions);
  PassInput on_long{.context = {random_tokens(config, length, 0), scaling, {length}},
                    .branches = random_branches(config, length, size.long_rows())};
  PassInput on_short{.context = {random_tokens(config, window, 1)},
                     .reference = work.extension.untouched()};
  for (int64_t i = 1; i <= kShortStretchesInBatch; ++i) {
    on_short.branches.push_back({(window - size.short_stretch - 1) * i / kShortStretchesInBatch,
                                 random_tokens(config, size.short_stretch + 1, i)});
  }
  on_short.context.branch_points = branch_points(on_short);
  on_short.context.kept_under = scaling;
  return {on_long, on_short};
}

Speeds measure_on(Evaluator& evaluator, const Workload& work, const ModelConfig& config) {
  const Extension& extension = work.extension;
  Scaling scaling = extension.untouched();
  scaling.attention_factor *= 1.1F;
  // Seconds for each pass equivalent. Small work is repeated, against the clock's noise.
  const auto rate = [&](std::span<const PassInput> inputs) {
    double seconds = 0;
    double passes = 0;
    while (seconds < 0.1) {
      for (const PassInput& input : inputs) {
        seconds += evaluator.run({scaling, input}).seconds;
        passes += work.costs.of(input);
      }
    }
    return seconds / passes;
  };
  const int64_t length = extension.target_length;
  const PassInput whole{.context = {random_tokens(config, length, 0)}, .sums = {{1, length}}};
  Speeds speeds{rate({&whole, 1})};
  if (!keeps_contexts(work.method)) return speeds;
  std::array batches = batches_of(work, config, scaling);
  for (const PassInput& batch : batches) evaluator.run({scaling, batch});  // It reads the contexts.
  speeds.kept_slowdown = rate(batches) / speeds.pass_seconds;
  if (work.method != Method::gradients) return speeds;
  for (PassInput& batch : batches) {
    batch.outputs.gradient = true;
    for (Branch& branch : batch.branches) branch.loss_weight = 1;
  }
  speeds.gradient_slowdown = rate(batches) / speeds.pass_seconds;
  return speeds;
}

}  // namespace

Speeds measure_speeds(const Workload& work, const ModelConfig& config, const Workers& workers) {
  Speeds speeds;
  workers.run(1, [&](Evaluator& evaluator, int64_t) {
    speeds = measure_on(evaluator, work, config);
    return true;
  });
  return speeds;
}

double search_seconds(const Workload& work, int64_t evaluations, const Speeds& speeds) {
  Workload slowed = work;
  slowed.costs = work.costs.with_kept_rows_at(speeds.kept_slowdown, speeds.gradient_slowdown);
  const Budget budget = budget_for(slowed, evaluations);
  const int64_t side_by_side =
      keeps_contexts(work.method)
          ? work.settings.width()
          : work.settings.algorithm->generation_size * work.settings.samples;
  return speeds.pass_seconds * ((budget.passes - budget.race_passes) /
                                    std::min(speeds.devices, static_cast<double>(side_by_side)) +
                                budget.race_passes / std::min(speeds.devices, kDevicesInRace));
}

double verdict_pass_seconds(const Speeds& speeds) {
  return speeds.pass_seconds / std::min(speeds.devices, kDevicesInVerdict);
}

}  // namespace ropesearch
