#include "search/stages/limit.h"

#include <fmt/format.h>

#include <algorithm>

namespace ropesearch {
namespace {

constexpr const char* kStage = "short_limit";
// A search aims this far inside the limit, which must hold on other text too.
constexpr double kAim = 0.85;
// In percent. A closed form that costs less says nothing on what divergence a percent stands for.
constexpr double kLeastTellingCost = 0.1;

}  // namespace

ShortLimit::ShortLimit(const Stages& stages, Trial form, int64_t samples)
    : stages_(stages),
      form_(std::move(form)),
      samples_(samples),
      windows_(limits()),
      texts_(stages, form_.scaling, aim()) {}

std::vector<WindowLimit> ShortLimit::limits() const {
  std::vector<WindowLimit> windows;
  for (const double cost : costs(form_.scaling)) {
    windows.push_back({stages_.extension.windows[windows.size()].length,
                       stages_.settings.max_short_loss.value_or(std::fmax(cost, 0))});
  }
  return windows;
}

double ShortLimit::aim() const {
  if (!stages_.settings.max_short_loss) return kAim;
  const auto own =
      std::ranges::find(windows_, stages_.extension.rotary.original_length, &WindowLimit::length);
  const double cost = costs(form_.scaling).at(own - windows_.begin());
  return kAim * own->percent / std::fmax(cost, kLeastTellingCost);
}

std::vector<double> ShortLimit::costs(const Scaling& scaling) const {
  std::vector<double> percents;
  for (const auto& [length, before] : stages_.extension.windows) {
    const LossTable table = score(stages_.scheduler, kStage, std::array{before, scaling},
                                  stages_.samples.get(Pool::short_race, 0, samples_, length));
    percents.push_back(100 * (mean_of(table[1])[kText] / mean_of(table[0])[kText] - 1));
  }
  return percents;
}

bool ShortLimit::meets(const Scaling& scaling) const {
  return std::ranges::equal(costs(scaling), windows_, std::less_equal(), {}, &WindowLimit::percent);
}

Trial ShortLimit::retreat(Trial trial, const Trial& safe) const {
  if (meets(trial.scaling)) return trial;
  for (const double share : kRetreats) {
    Scaling nearer = between(trial.scaling, safe.scaling, share, stages_.extension);
    if (meets(nearer))
      return {fmt::format("{}, {:g} of the way back", trial.name, share), std::move(nearer)};
  }
  return safe;
}

Trial ShortLimit::safe_choice() const {
  if (meets(form_.scaling)) return form_;
  const Extension& extension = stages_.extension;
  return {"the model's own", restricted(extension.untouched(), extension.restriction,
                                        extension.rotary, extension.ratio())};
}

}  // namespace ropesearch
