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

// One step's question: the slopes at `point`, on a batch and a piece of short text from each of the
// parallel contexts.
struct Probe {
  const Stages& stages;
  const char* stage;
  const Parameters& parameters;
  std::span<const double> point;
  std::span<const Affinity> holders;  // Of the long contexts, and then of the short ones.
  std::vector<PassInput> batches;
  std::vector<ShortBatch> texts;

  // For each scaling: its results on the batches, and then on the texts.
  std::vector<PassResult> run(std::span<const Scaling> scalings) const {
    std::vector<PassView> passes;
    for (const Scaling& scaling : scalings) {
      auto holder = holders.begin();
      for (const PassInput& batch : batches) passes.push_back({&scaling, &batch, *holder++});
      for (const ShortBatch& text : texts) passes.push_back({&scaling, &text.input, *holder++});
    }
    return stages.scheduler.run(stage, passes);
  }

  // With only what is allowed.
  Slopes blank() const {
    Slopes slopes{std::vector<double>(point.size()), std::vector<double>(point.size())};
    for (const ShortBatch& text : texts) slopes.allowed += text.allowed / width();
    return slopes;
  }

  double width() const { return static_cast<double>(batches.size()); }
};

Slopes by_gradients(Probe probe) {
  for (PassInput& batch : probe.batches) batch.outputs.gradient = true;
  for (ShortBatch& text : probe.texts) text.input.outputs.gradient = true;
  const Scaling scaling = probe.parameters.scaling(probe.point);
  const std::vector<PassResult> results = probe.run({&scaling, 1});
  const auto add = [&](const PassResult& result, std::vector<double>& mean) {
    const std::vector<double> slopes = probe.parameters.project(result.gradient);
    for (size_t i = 0; i < mean.size(); ++i) mean[i] += slopes[i] / probe.width();
  };
  Slopes slopes = probe.blank();
  for (size_t i = 0; i < probe.texts.size(); ++i) {
    const PassResult& on_text = results[probe.batches.size() + i];
    add(results[i], slopes.of_loss);
    add(on_text, slopes.of_cost);
    slopes.cost += weighted_sum(probe.texts[i].input, on_text) / probe.width();
  }
  return slopes;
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
  const std::vector<PassResult> results = probe.run(scalings);
  auto result = results.begin();
  Slopes slopes = probe.blank();
  const double count = kPerturbations * probe.width();
  for (const std::vector<double>& offset : offsets) {
    double loss = 0;
    double cost = 0;
    for (const PassInput& batch : probe.batches) loss += weighted_sum(batch, *result++) / count;
    for (const ShortBatch& text : probe.texts) cost += weighted_sum(text.input, *result++) / count;
    slopes.cost += cost;
    for (size_t i = 0; i < size; ++i) {
      slopes.of_loss[i] += loss / offset[i];
      slopes.of_cost[i] += cost / offset[i];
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
  // So each of at least `width` workers holds at most one long context and one short text.
  const int64_t width = stages.settings.width();
  std::vector<Affinity> holders;
  for (int64_t i = 0; i < 2 * width; ++i) holders.push_back({i, 1});
  // A mean of n gradients is sqrt(n) times as sure, so Adam may step that much further (arXiv
  // 2205.10287).
  const double stride = std::sqrt(static_cast<double>(width));
  for (int64_t step = 0; step < steps && !point.empty(); ++step) {
    if (step % kStepsOnContext == 0) {
      batches.read(stage, trial.scaling, std::span(holders).first(width));
      limit.texts().read(stage, trial.scaling, std::span(holders).last(width));
    }
    Probe probe{stages, stage, parameters, point, holders};
    for (int64_t i = 0; i < width; ++i) {
      probe.batches.push_back(batches.next(i));
      probe.texts.push_back(limit.texts().next(i));
      if (!start.scaling.gains.empty()) probe.texts.back().allowed *= kGainsAim;
    }
    std::vector<double> sizes = parameters.steps(point);
    for (double& size : sizes) size *= stride;
    descent.step(stages.method == Method::gradients
                     ? by_gradients(std::move(probe))
                     : by_perturbation(probe, Random(stages.settings.seed, stage, step)),
                 sizes, point);
    parameters.shrink_gains(stride * descent.rate(), point);
    parameters.keep_within_bounds(point);
    trial = {fmt::format("{} step {}", stage, step + 1), parameters.scaling(point)};
    moved(trial);
  }
  return trial;
}

}  // namespace ropesearch
