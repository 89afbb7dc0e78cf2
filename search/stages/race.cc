#include "search/stages/race.h"

#include <algorithm>

namespace ropesearch {

int64_t passes_in(const Rounds& rounds) {
  int64_t passes = 0;
  int64_t samples = 0;
  for (const Round& round : rounds) {
    passes += round.trials * (round.samples - samples);
    samples = round.samples;
  }
  return passes;
}

std::vector<Trial> race(const std::vector<Trial>& trials, const Rounds& rounds,
                        const MeanLosses& mean_losses) {
  std::vector<Trial> field;
  for (const Trial& trial : trials) {
    if (std::ranges::count(field, trial.scaling, &Trial::scaling) == 0) field.push_back(trial);
  }
  for (const Round& round : rounds) {
    const auto running = std::span(field).first(std::min(round.trials, std::ssize(field)));
    const auto incumbent = std::ranges::find(field, trials.front().scaling, &Trial::scaling);
    if (incumbent - field.begin() >= std::ssize(running) && !std::isnan(incumbent->loss)) {
      std::rotate(field.begin() + std::ssize(running) - 1, incumbent, incumbent + 1);
    }
    std::vector<Scaling> scalings;
    for (const Trial& trial : running) scalings.push_back(trial.scaling);
    const std::vector<double> losses = mean_losses(scalings, round.samples);
    for (size_t i = 0; i < running.size(); ++i) {
      running[i].loss = losses[i];
      running[i].samples = round.samples;
    }
    std::ranges::stable_sort(running, {}, [](const Trial& trial) {
      return std::isnan(trial.loss) ? INFINITY : trial.loss;
    });
  }
  return field;
}

}  // namespace ropesearch
