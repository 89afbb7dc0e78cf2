#include "search/stages/race.h"

#include <algorithm>

namespace ropesearch {

int64_t passes_in(const Rounds& rounds) {
  int64_t passes = 0;
  int64_t samples = 0;
  for (const Round& round : rounds) {
    passes += round.entrants * (round.samples - samples);
    samples = round.samples;
  }
  return passes;
}

std::vector<Entrant> race(const std::vector<Entrant>& entrants, const Rounds& rounds,
                          const MeanLosses& mean_losses) {
  std::vector<Entrant> field;
  for (const Entrant& entrant : entrants) {
    if (std::ranges::count(field, entrant.scaling, &Entrant::scaling) == 0)
      field.push_back(entrant);
  }
  for (const Round& round : rounds) {
    const auto running = std::span(field).first(std::min(round.entrants, std::ssize(field)));
    const auto favourite = std::ranges::find(field, entrants.front().scaling, &Entrant::scaling);
    if (favourite - field.begin() >= std::ssize(running) && !std::isnan(favourite->loss)) {
      std::rotate(field.begin() + std::ssize(running) - 1, favourite, favourite + 1);
    }
    std::vector<Scaling> scalings;
    for (const Entrant& entrant : running) scalings.push_back(entrant.scaling);
    const std::vector<double> losses = mean_losses(scalings, round.samples);
    for (size_t i = 0; i < running.size(); ++i) {
      running[i].loss = losses[i];
      running[i].samples = round.samples;
    }
    std::ranges::stable_sort(running, {}, [](const Entrant& entrant) {
      return std::isnan(entrant.loss) ? INFINITY : entrant.loss;
    });
  }
  return field;
}

}  // namespace ropesearch
