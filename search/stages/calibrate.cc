#include "search/stages/calibrate.h"

#include <fmt/ranges.h>

namespace ropesearch {
namespace {

void report_calibration(const Calibration& calibration, bool by_needles, const Notify& notify) {
  const Retrieval& retrieval = calibration.retrieval;
  if (!retrieval.retrieves()) {
    notify(fmt::format(
        "The model cannot retrieve a needle even inside its own window ({}), so {}",
        calibration.kinds.empty() ? "none fits there"
                                  : fmt::format("loss {:.2f}; guessing gives {:.2f}",
                                                retrieval.needle_loss, retrieval.guess_loss),
        by_needles ? "--objective needle will mostly measure noise" : "the needles are left out"));
    return;
  }
  std::vector<std::string_view> dropped;
  for (const auto& [kind, found] : calibration.kinds) {
    if (!found.retrieves()) dropped.push_back(kind->name);
  }
  if (dropped.empty()) return;
  notify(
      fmt::format("Kinds of fact that the model cannot retrieve inside its window are left out: {}",
                  fmt::join(dropped, ", ")));
}

Calibration ask_untouched(const Stages& stages, const char* stage, Pool pool, int64_t count) {
  const SampleList used = stages.samples.get(pool, 0, count);
  const ResultTable results =
      stages.scheduler.run(stage, {&stages.extension.untouched(), 1}, inputs_of(used));
  if (std::isnan(PartWeights{}(mean_of(losses_of(results, used)[0]))))
    throw std::runtime_error(fmt::format("the model's own loss is not a number; {}", kNanAdvice));
  return calibrate(used, results[0]);
}

}  // namespace

void calibrate_search(const Stages& stages, Result& result) {
  result.weights = {{1, 0, 0}};
  if (stages.settings.objective == Objective::ppl) return;
  const Calibration& calibration = result.calibration.emplace(
      ask_untouched(stages, "calibration", Pool::calibration, kCalibrationSamples));
  const bool by_needles = stages.settings.objective == Objective::needle;
  result.weights = by_needles ? PartWeights{{0, 0, 1}} : mixed_weights(calibration);
  stages.samples.keep_kinds(calibration.retrieved_kinds());
  if (!by_needles && !calibration.retrieval.retrieves()) stages.samples.leave_needles_out();
  report_calibration(calibration, by_needles, stages.notify);
}

void calibrate_verdict(const Stages& stages) {
  if (!stages.samples.has_needles() || stages.settings.wording) return;
  std::vector<const FactKind*> kinds =
      ask_untouched(stages, "verdict", Pool::kinds_holdout, kVerdictCalibrationSamples)
          .retrieved_kinds();
  const FactKind* last_resort = &unseen_fact_kinds().back();
  std::erase(kinds, last_resort);
  if (kinds.empty()) kinds = {last_resort};
  stages.samples.keep_unseen_kinds(std::move(kinds));
}

}  // namespace ropesearch
