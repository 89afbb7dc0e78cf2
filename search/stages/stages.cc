#include "search/stages/stages.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "search/stages/verdict.h"

namespace ropesearch {
namespace {

constexpr const char* kAdvice = "check the weights, or try --dtype fp32 in a new --out";

std::vector<double> weigh(const LossTable& table, const PartWeights& weights) {
  std::vector<double> losses;
  for (const auto& row : table) losses.push_back(weights(mean_of(row)));
  return losses;
}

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

class Search : Stages {
 public:
  Search(const Stages& stages, Result blank)
      : Stages(stages),
        algorithm_(settings.algorithm->make(extension, settings.samples, settings.seed)),
        result_(std::move(blank)) {}

  Result run() {
    try {
      set_weights();
      for (; advance(); ++generation_) offer([this] { return so_far(); });
      const Winners& winners = choose(budget_for(settings, std::ssize(result_.candidates)));
      result_.verdict =
          judge(result_, winners, extension, shipped, holdout_samples, samples, scheduler);
    } catch (const Stopped&) {
      // The result is what there is by now.
    }
    journal.sync();
    return so_far();
  }

 private:
  // Sets the weights of a sample's parts, from what the untouched model does in its own window.
  void set_weights() {
    result_.weights = short_weights_ = {{1, 0, 0}};
    if (settings.objective == Objective::ppl) return;
    const Scaling own = shipped(extension.rotary.original_length);
    const SampleList used = samples.get(Pool::calibration, 0, kCalibrationSamples);
    const ResultTable results = scheduler.run("calibration", {&own, 1}, inputs_of(used));
    if (std::isnan(weigh(losses_of(results, used), {})[0])) {
      throw std::runtime_error(fmt::format("the model's own loss is not a number; {}", kAdvice));
    }
    const Calibration& calibration = result_.calibration.emplace(calibrate(used, results[0]));
    const PartWeights mixed = mixed_weights(calibration);
    const bool by_needles = settings.objective == Objective::needle;
    result_.weights = by_needles ? PartWeights{{0, 0, 1}} : mixed;
    short_weights_.weights[kNeedle] = mixed.weights[kNeedle];
    samples.keep_kinds(calibration.retrieved_kinds());
    if (!by_needles && !calibration.retrieval.retrieves()) samples.leave_needles_out();
    report_calibration(calibration, by_needles, notify);
  }

  // Scores one generation. Returns whether another may follow.
  bool advance() {
    const int64_t first = std::ssize(result_.candidates);
    if (first >= evaluations && (!takes_all_recorded || journal.proposal(first) == nullptr))
      return false;
    const Generation generation = algorithm_->ask();
    const SampleList used = samples.get(Pool::search, generation.first_sample, settings.samples);
    std::vector<Scaling> scalings;
    for (const int64_t earlier : generation.carried) {
      scalings.push_back(result_.candidates[earlier].scaling);
    }
    int64_t next = first;
    for (const Scaling& multiplier : generation.candidates) {
      const Scaling* recorded = takes_all_recorded ? journal.proposal(next) : nullptr;
      if (next >= evaluations &&
          (recorded == nullptr || !scheduler.holds(*recorded, inputs_of(used))))
        break;
      scalings.push_back(journal.settle(next++, extension.candidate(multiplier)));
    }
    try {
      tell(generation, scalings, score(scheduler, "search", scalings, used));
    } catch (const Stopped& stopped) {
      tell(generation, scalings, losses_of(stopped.done, used));
      throw;
    }
    return next == first + std::ssize(generation.candidates);
  }

  void tell(const Generation& generation, const std::vector<Scaling>& scalings,
            const LossTable& table) {
    if (table.size() <= generation.carried.size()) return;
    const std::vector<double> losses = weigh(table, result_.weights);
    for (size_t i = generation.carried.size(); i < losses.size(); ++i) {
      result_.candidates.push_back({scalings[i], generation_, losses[i], settings.samples});
    }
    algorithm_->tell(losses);
    Step step{std::ssize(result_.candidates)};
    for (const double loss : losses) step.lowest_loss = std::fmin(step.lowest_loss, loss);
    if (const auto best = algorithm_->finalists(); !best.empty())
      step.incumbent = best[0].candidate;
    result_.history.push_back(step);
    scheduler.note_generation(step.evaluations, step.lowest_loss);
  }

  std::vector<Trial> finalists() const {
    std::vector<Trial> trials;
    for (const Finalist& finalist : algorithm_->finalists()) {
      const Candidate& candidate = result_.candidates[finalist.candidate];
      trials.push_back({finalist.name, candidate.scaling, candidate.loss, candidate.samples});
    }
    return trials;
  }

  Scaling plain_short_scaling(const Trial& winner) const {
    return short_scalings(winner.scaling, extension).front().scaling;
  }

  // Before the final race, the winners are the algorithm's incumbents.
  Result so_far() const {
    Result result = result_;
    result.tokens = journal.tokens();
    result.seconds = journal.seconds();
    const std::vector<Trial> trials = finalists();
    const auto plain = std::ranges::find_if(
        trials, [](const Trial& trial) { return trial.scaling.start_tokens == 0; });
    if (!result.winners && plain != trials.end()) {
      result.winners = {*plain, trials.front(), plain_short_scaling(*plain)};
    }
    return result;
  }

  const Winners& choose(const Budget& budget) {
    const Pool pool = settings.algorithm->paper_evaluations ? Pool::search : Pool::race;
    std::vector<Trial> trials = finalists();
    if (trials.empty()) {
      throw std::runtime_error(fmt::format("no candidate's loss is a number; {}", kAdvice));
    }
    const Trial incumbent = trials.front();
    for (Trial& trial : trials) trial.scaling.start_tokens = 0;
    const Trial winner = win("final_race", trials, budget.final_race, pool, result_.weights);
    Winners& winners =
        result_.winners.emplace(Winners{winner, winner, plain_short_scaling(winner)});

    trials = {winner};
    if (incumbent.scaling.start_tokens > 0) trials.push_back(incumbent);
    for (const int64_t start_tokens : kStartTokenCounts) {
      trials.push_back(winner);
      trials.back().scaling.start_tokens = start_tokens;
    }
    winners.overall = win("start_race", trials, budget.start_race, pool, result_.weights);

    trials.clear();
    for (const auto& [name, scaling] : short_scalings(winner.scaling, extension)) {
      trials.push_back({name, scaling});
    }
    winners.short_scaling =
        win("short_race", trials, budget.short_race, Pool::short_race, short_weights_).scaling;
    return winners;
  }

  Trial win(const char* stage, const std::vector<Trial>& trials, const Rounds& rounds, Pool pool,
            const PartWeights& weights) {
    const auto mean_losses = [&](std::span<const Scaling> scalings, int64_t count) {
      return weigh(score(scheduler, stage, scalings, samples.get(pool, 0, count)), weights);
    };
    const std::vector<Trial>& order = result_.races[stage] = race(trials, rounds, mean_losses);
    if (std::isnan(order.front().loss)) {
      throw std::runtime_error(fmt::format("no finalist's loss is a number; {}", kAdvice));
    }
    return order.front();
  }

  std::unique_ptr<Algorithm> algorithm_;
  int64_t generation_ = 0;
  PartWeights short_weights_;
  Result result_;
};

}  // namespace

Result run_stages(const Stages& stages, Result blank) {
  return Search(stages, std::move(blank)).run();
}

}  // namespace ropesearch
