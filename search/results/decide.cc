#include "search/results/decide.h"

#include <fmt/format.h>

#include <algorithm>

namespace ropesearch {
namespace {

// Facts of one context go together, so many of them do not make up for few contexts.
constexpr int64_t kLeastContexts = 3;

double share_of(const FactCount& facts) {
  return static_cast<double>(facts.right) / static_cast<double>(facts.asked);
}

// By over two standard errors, were the facts independent.
bool finds_clearly_fewer(const FactCount& one, const FactCount& other) {
  const auto variance = [](const FactCount& facts) {
    return share_of(facts) * (1 - share_of(facts)) / static_cast<double>(facts.asked);
  };
  return share_of(other) - share_of(one) > 2 * std::sqrt(variance(one) + variance(other));
}

class Decider {
 public:
  Decider(const Result& result, const Verdict& verdict, const Comparison& winner)
      : result_(result),
        verdict_(verdict),
        winner_(winner),
        rival_(result.settings.readjust ? nullptr : best_rival(verdict)),
        control_(verdict.in_window.value_or(Comparison{}).facts),
        measured_(winner.facts.asked > 0 && control_.right > 0) {}

  Decision decide() const {
    Decision decision{.obstacle = obstacle(), .scaling = winner_.name};
    if (decision.obstacle == Obstacle::none) {
      decision.outcome = Outcome::ready;
      decision.length = result_.settings.target_length;
    } else {
      decision.outcome = decision.obstacle == Obstacle::broken ? Outcome::not_ready : standing();
    }
    decision.reason = on_retrieval() + on_rival() + on_obstacle(decision.obstacle);
    return decision;
  }

  Outcome standing() const {
    if (rival_ == nullptr) return Outcome::not_ready;
    return lower_loss() && !retrieves_worse() ? Outcome::better : Outcome::no_gain;
  }

 private:
  bool with_gains() const { return winner_.name == kWithGains; }
  double short_limit() const { return result_.settings.max_short_loss.value_or(kUsualShortLoss); }
  bool repeats() const { return with_gains() && verdict_.repetition && verdict_.repetition->rises; }

  Obstacle obstacle() const {
    if (!std::isfinite(winner_.loss) || repeats()) return Obstacle::broken;
    if (!measured_) return Obstacle::not_measured;
    if (!keeps(static_cast<double>(winner_.facts.right), winner_.facts.asked, share_of(control_)))
      return Obstacle::retrieval;
    if (!(winner_.short_cost <= short_limit())) return Obstacle::short_loss;
    if (share_of(control_) < kLeastShortScore) return Obstacle::not_measured;
    const bool enough = verdict_.samples >= kLeastContexts && winner_.facts.asked >= kLeastItems;
    return enough ? Obstacle::none : Obstacle::too_few_items;
  }

  bool lower_loss() const {
    return (with_gains() ? rival_->gains_difference : rival_->difference).high < 0;
  }

  bool retrieves_worse() const {
    return measured_ && (winner_.parts[kNeedle] > rival_->parts[kNeedle] ||
                         finds_clearly_fewer(winner_.facts, rival_->facts));
  }

  std::string on_retrieval() const {
    if (measured_) {
      return fmt::format(
          "At {} tokens, {} finds {} of {} facts, where the untouched model finds {} in its own "
          "window.",
          result_.settings.target_length,
          with_gains() ? "the winner with head gains" : "the searched config", winner_.facts.right,
          winner_.facts.asked, control_.right);
    }
    const char* why = "the model finds no fact even in its own window";
    if (!verdict_.in_window) why = "the verdict has no facts in the model's own window";
    if (result_.settings.objective == "ppl") why = "--objective ppl asks for no facts";
    return fmt::format("Retrieval was not measured: {}.", why);
  }

  std::string on_rival() const {
    if (rival_ == nullptr) return "";
    const char* standing = "is not clearly lower than";
    if (lower_loss())
      standing = retrieves_worse() ? "is lower, but it retrieves worse, than" : "is lower than";
    return fmt::format(" {} held-out loss {} under {}, the best rival.",
                       with_gains() && !measured_ ? "With head gains, the" : "Its", standing,
                       rival_->name);
  }

  std::string on_obstacle(Obstacle obstacle) const {
    if (obstacle == Obstacle::broken)
      return repeats() ? " It repeats itself more." : " Its loss is not a number.";
    if (obstacle == Obstacle::too_few_items) return " Those facts are too few to decide.";
    if (obstacle == Obstacle::not_measured && measured_)
      return " That is too weak a control to call it ready.";
    if (!(winner_.short_cost > short_limit())) return "";
    return fmt::format(" It raises the loss on short text by {:.2f}%, which is over {}%.",
                       winner_.short_cost, short_limit());
  }

  const Result& result_;
  const Verdict& verdict_;
  const Comparison& winner_;
  const Comparison* rival_;
  FactCount control_;
  bool measured_;
};

}  // namespace

const Comparison* best_rival(const Verdict& verdict) {
  const Comparison* best = nullptr;
  for (const Comparison& row : verdict.rows) {
    if (row.name.starts_with(kSearched) || row.name == kStartingCurve || std::isnan(row.loss))
      continue;
    if (best == nullptr || row.loss < best->loss) best = &row;
  }
  return best;
}

Outcome against_rivals(const Result& result, std::string_view winner) {
  if (!result.verdict) return Outcome::not_ready;
  const std::vector<Comparison>& rows = result.verdict->rows;
  const auto row = std::ranges::find(rows, winner, &Comparison::name);
  return row == rows.end() ? Outcome::not_ready : Decider(result, *result.verdict, *row).standing();
}

Decision decide(const Result& result, std::string_view winner) {
  if (!result.verdict || !winner.starts_with(kSearched)) return {};
  const std::vector<Comparison>& rows = result.verdict->rows;
  const auto row = std::ranges::find(rows, winner, &Comparison::name);
  return row == rows.end() ? Decision{} : Decider(result, *result.verdict, *row).decide();
}

Decision decide(const Result& result) {
  if (!result.verdict) return {};
  const Verdict& verdict = *result.verdict;
  Decision config = Decider(result, verdict, verdict.rows.front()).decide();
  const auto row = std::ranges::find(verdict.rows, kWithGains, &Comparison::name);
  if (row == verdict.rows.end()) return config;
  const Decision gains = Decider(result, verdict, *row).decide();
  // Weights are changed only for a clear gain.
  const bool worth_it =
      gains.outcome == config.outcome ? row->difference.low > 0 : gains.outcome > config.outcome;
  return worth_it && gains.obstacle != Obstacle::broken ? gains : config;
}

}  // namespace ropesearch
