#include "search/stages/stages.h"

#include <fmt/format.h>

#include <algorithm>

#include "search/stages/calibrate.h"
#include "search/stages/evolve.h"
#include "search/stages/refine.h"
#include "search/stages/verdict.h"

namespace ropesearch {
namespace {

Trial without_start_tokens(Trial trial) {
  trial.scaling.start_tokens = 0;
  return trial;
}

// The result's winners are at all times what the search would answer if it stopped.
class Search : public Stages {
 public:
  Search(const Stages& stages, Result blank) : Stages(stages), result_(std::move(blank)) {}

  Result run() {
    result_.method = name_of(method);
    try {
      calibrate_search(*this, result_);
      const Winners winners = search();
      result_.verdict = judge(*this, winners, result_.weights, result_.milestones);
    } catch (const Stopped&) {
      // The result is what there is by now.
    }
    journal.sync();
    return so_far();
  }

 private:
  Winners search() {
    Batches batches(*this, result_.weights);
    std::optional<ShortLimit> limit;
    if (has_limit(method)) {
      const Trial form = best_closed_form(*this, result_.weights, batches);
      hold(form);
      limit.emplace(*this, form, budget_for(*this, evaluations).limit_samples);
      result_.limits = {form.name, limit->windows()};
    }
    const std::vector<Trial> finalists = evolve(batches, limit ? &*limit : nullptr);
    budget_ = budget_for(*this, std::ssize(result_.candidates));
    if (extension.held) return readjust(*extension.held, finalists);
    return limit ? choose_within(*limit, batches, finalists) : choose_as_paper(finalists);
  }

  std::vector<Trial> evolve(Batches& batches, ShortLimit* limit) {
    Evolution evolution(*this, batches, result_);
    const auto hold_best = [&] {
      const std::vector<Trial> trials = evolution.finalists();
      if (trials.empty()) return;
      if (extension.held) {
        hold({"held", *extension.held}).short_scaling = trials.front().scaling;
        return;
      }
      const auto plain = std::ranges::find(
          trials, 0, [](const Trial& trial) { return trial.scaling.start_tokens; });
      if (plain != trials.end()) hold(*plain).overall = trials.front();
      if (result_.milestones.empty()) note_milestone(kStartingCurve, trials.front());
    };
    try {
      for (bool more = true; more; offer([this] { return so_far(); })) {
        more = evolution.advance(limit);
        hold_best();
      }
    } catch (const Stopped&) {
      hold_best();
      throw;
    }
    std::vector<Trial> finalists = evolution.finalists();
    if (finalists.empty())
      throw std::runtime_error(fmt::format("no candidate's loss is a number; {}", kNanAdvice));
    if (!extension.held) note_milestone("evolution", finalists.front());
    return finalists;
  }

  Winners choose_as_paper(const std::vector<Trial>& finalists) {
    std::vector<Trial> trials(finalists.size());
    std::ranges::transform(finalists, trials.begin(), without_start_tokens);
    Winners& winners = hold(win("final_race", trials, budget_.final_race));
    trials = with_start_tokens(winners.exportable, kStartTokenCounts);
    if (finalists.front().scaling.start_tokens > 0) trials.push_back(finalists.front());
    winners.overall = win("start_race", trials, budget_.start_race);
    winners.short_scaling = choose_short("short_race", winners.exportable.scaling);
    note_milestone("races", winners.exportable);
    return winners;
  }

  Winners choose_within(ShortLimit& limit, Batches& batches, std::vector<Trial> trials) {
    std::vector<int64_t> counts(kStartTokenCounts.begin(), kStartTokenCounts.end());
    if (keeps_contexts(method)) {
      // The evolution has seen only estimates, so an exact pass says where to go on from.
      const Trial evolved = win("curve_race", {trials.front(), limit.form()}, {{2, 1}});
      trials = {refine(*this, "refinement", evolved, budget_.steps, batches, limit,
                       [&](const Trial& moved) {
                         hold(moved);
                         offer([this] { return so_far(); });
                       }),
                evolved};
      counts = {likeliest_start_tokens(trials.front(), batches)};
    }
    const Trial safe = limit.safe_choice();
    trials.front() = limit.retreat(trials.front(), safe);
    if (!limit.meets(trials.back().scaling)) trials.pop_back();
    trials.push_back(safe);
    Winners& winners = hold(win("final_race", trials, budget_.final_race));
    winners.overall =
        win("start_race", with_start_tokens(winners.exportable, counts), budget_.start_race);
    winners.short_scaling = choose_short("short_race", winners.exportable.scaling);
    result_.limits = {limit.form().name, limit.windows(), limit.meets(winners.exportable.scaling)};
    note_milestone(keeps_contexts(method) ? "refinement" : "races", winners.exportable);
    if (budget_.gain_steps > 0) add_gains(limit, batches, winners);
    return winners;
  }

  void add_gains(ShortLimit& limit, Batches& batches, Winners& winners) {
    const auto hold_gains = [&](Trial trial) -> GainsWinner& {
      trial.scaling = with_gains(trial.scaling, extension);
      return winners.with_gains.emplace(GainsWinner{trial, trial.scaling});
    };
    const Trial& plain = winners.exportable;
    const Trial moved = refine(*this, "gains", {plain.name, with_gains(plain.scaling, extension)},
                               budget_.gain_steps, batches, limit, [&](const Trial& trial) {
                                 hold_gains(trial);
                                 offer([this] { return so_far(); });
                               });
    const Trial winner =
        win("gains_race", {limit.retreat(moved, plain), plain}, {budget_.final_race.back()});
    GainsWinner& second = hold_gains(winner);
    if (winner.scaling.gains.empty()) {
      notify("Head gains did not help, so every gain is 1");
      second.short_scaling = with_gains(winners.short_scaling, extension);
    } else {
      second.short_scaling = choose_short("gains_short_race", winner.scaling);
    }
    note_milestone("gains", winner);
  }

  Winners readjust(const Scaling& held, std::vector<Trial> trials) {
    Scaling own = extension.untouched();
    own.attention_factor = held.attention_factor;
    trials.push_back({"the model's own", own});
    Winners& winners = hold({"held", held});
    winners.short_scaling = choose_short("short_race", held, trials);
    return winners;
  }

  static std::vector<Trial> with_start_tokens(const Trial& plain, std::span<const int64_t> counts) {
    std::vector<Trial> trials = {plain};
    for (const int64_t count : counts) trials.emplace_back(plain).scaling.start_tokens = count;
    return trials;
  }

  int64_t likeliest_start_tokens(const Trial& plain, Batches& batches) {
    std::vector<Trial> trials = with_start_tokens(plain, kStartTokenCounts);
    trials.erase(trials.begin());
    const auto estimate = [&](std::span<const Scaling> scalings, int64_t count) {
      return batches.estimate("start_race", scalings, count);
    };
    return race(trials, {{std::ssize(trials), kCandidateBatches}}, estimate)[0]
        .scaling.start_tokens;
  }

  // On plain text alone. The long factors are the incumbent, so no worse ones can win.
  Scaling choose_short(const char* stage, const Scaling& at_long,
                       const std::vector<Trial>& more = {}) {
    std::vector<Trial> trials;
    for (const auto& [name, scaling] : short_scalings(at_long, extension))
      trials.push_back({name, scaling});
    trials.insert(trials.end(), more.begin(), more.end());
    return win(stage, trials, budget_.short_race, Pool::short_race, {{1, 0, 0}}).scaling;
  }

  Trial win(const char* stage, const std::vector<Trial>& trials, const Rounds& rounds) {
    return win(stage, trials, rounds, method == Method::paper ? Pool::search : Pool::race,
               result_.weights);
  }

  Trial win(const char* stage, const std::vector<Trial>& trials, const Rounds& rounds, Pool pool,
            const PartWeights& weights) {
    // Idle workers need not wait to see who stays in.
    std::vector<PassView> later;
    for (const Sample* sample :
         samples.get(pool, 0, rounds.size() > 1 ? rounds.back().samples : 0)) {
      for (const Trial& trial : trials) later.push_back({&trial.scaling, &sample->input});
    }
    scheduler.expect(later);
    const std::vector<Trial> order =
        race(trials, rounds, mean_losses(scheduler, stage, samples, pool, weights));
    scheduler.expect({});
    result_.races[stage] = order;
    if (std::isnan(order.front().loss))
      throw std::runtime_error(fmt::format("no finalist's loss is a number; {}", kNanAdvice));
    return order.front();
  }

  // Until its own race, short inputs get the long factors.
  Winners& hold(const Trial& best) {
    return result_.winners.emplace(Winners{best, best, best.scaling});
  }

  void note_milestone(const char* name, const Trial& best) {
    result_.milestones.push_back({name, without_start_tokens(best).scaling,
                                  std::ssize(result_.candidates), scheduler.progress().passes});
  }

  Result so_far() const {
    Result result = result_;
    result.tokens = journal.tokens();
    result.passes = journal.passes();
    result.seconds = journal.seconds();
    return result;
  }

  Budget budget_;
  Result result_;
};

}  // namespace

Result run_stages(const Stages& stages, Result blank) {
  return Search(stages, std::move(blank)).run();
}

}  // namespace ropesearch
