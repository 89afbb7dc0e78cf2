#include "search/stages/refine.h"

#include <fmt/format.h>

#include "search/algorithms/descent.h"
#include "search/space/parameters.h"

namespace ropesearch {
namespace {

// An evolution strategy looks so many steps away.
constexpr double kPerturbedSteps = 3;

// Gains fit the search's own text far better than they do any other, so they get only this share of
// the divergence that factors may have.
constexpr double kGainsAim = 0.7;

// One step's question: the slopes at `point`, on a batch and a piece of short text.
struct Probe {
  const Stages& stages;
  const char* stage;
  const Parameters& parameters;
  std::span<const double> point;
  PassInput batch;
  ShortBatch text;
};

Slopes by_gradients(Probe probe) {
  probe.batch.outputs.gradient = probe.text.input.outputs.gradient = true;
  const Scaling scaling = probe.parameters.scaling(probe.point);
  const ResultTable table =
      probe.stages.scheduler.run(probe.stage, {&scaling, 1}, {&probe.batch, &probe.text.input});
  return {probe.parameters.project(table[0][0].gradient),
          probe.parameters.project(table[0][1].gradient),
          weighted_sum(probe.text.input, table[0][1]), probe.text.allowed};
}

// Salimans et al., arXiv 1703.03864: mirrored random directions, each weighted by what it gains.
Slopes by_perturbation(const Probe& probe, Random random) {
  const size_t size = probe.point.size();
  const std::vector<double> steps = probe.parameters.steps(probe.point);
  std::vector<std::vector<double>> offsets(kPerturbations, std::vector<double>(size));
  std::vector<Scaling> scalings;
  for (size_t tried = 0; tried < offsets.size(); ++tried) {
    std::vector<double> point(size);
    for (size_t i = 0; i < size; ++i) {
      offsets[tried][i] = tried % 2 == 1
                              ? -offsets[tried - 1][i]
                              : (random.chance(0.5) ? 1 : -1) * kPerturbedSteps * steps[i];
      point[i] = probe.point[i] + offsets[tried][i];
    }
    scalings.push_back(probe.parameters.scaling(point));
  }
  const ResultTable table =
      probe.stages.scheduler.run(probe.stage, scalings, {&probe.batch, &probe.text.input});
  Slopes slopes{std::vector<double>(size), std::vector<double>(size), 0, probe.text.allowed};
  for (size_t tried = 0; tried < table.size(); ++tried) {
    const double loss = weighted_sum(probe.batch, table[tried][0]) / kPerturbations;
    const double cost = weighted_sum(probe.text.input, table[tried][1]) / kPerturbations;
    slopes.cost += cost;
    for (size_t i = 0; i < size; ++i) {
      slopes.of_loss[i] += loss / offsets[tried][i];
      slopes.of_cost[i] += cost / offsets[tried][i];
    }
  }
  return slopes;
}

}  // namespace

Trial refine(const Stages& stages, const char* stage, const Trial& start, int64_t steps,
             Batches& batches, ShortLimit& limit, const std::function<void(const Trial&)>& moved) {
  const Parameters parameters(stages.extension, start.scaling);
  std::vector<double> point(parameters.size());
  Descent descent(parameters.size(), steps);
  Trial trial = start;
  for (int64_t step = 0; step < steps && !point.empty(); ++step) {
    if (step % kStepsOnContext == 0) {
      batches.read(stage, trial.scaling);
      limit.texts().read(stage, trial.scaling);
    }
    Probe probe{stages, stage, parameters, point, batches.next(), limit.texts().next()};
    if (!start.scaling.gains.empty()) probe.text.allowed *= kGainsAim;
    descent.step(stages.method == Method::gradients
                     ? by_gradients(std::move(probe))
                     : by_perturbation(probe, Random(stages.settings.seed, stage, step)),
                 parameters.steps(point), point);
    parameters.shrink_gains(descent.rate(), point);
    parameters.keep_within_bounds(point);
    trial = {fmt::format("{} step {}", stage, step + 1), parameters.scaling(point)};
    moved(trial);
  }
  return trial;
}

}  // namespace ropesearch
