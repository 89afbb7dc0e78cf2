#include "search/validate/assess.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <boost/math/distributions/binomial.hpp>

namespace ropesearch {
namespace {

// A depth fails alone where a sound one would score as low at most so often.
constexpr double kDepthChance = 0.01;
// A task of the user's own is held to at least this score, whatever the baseline makes of it.
constexpr double kLeastOwnScore = 0.5;
// One of its items stands for a length that it nearly fills, since RULER leaves room for an answer.
constexpr double kFilledShare = 0.9;

// Of one cell.
struct Standing {
  std::string miss;     // Empty if it keeps the score.
  bool enough = false;  // Its items are enough to say that.
};

double score_to_keep(const TaskFindings& task) {
  const Tally& control = task.short_control.tally;
  if (!task.is_own) return control.accuracy();
  return control.items == 0 ? 1 : std::max(control.accuracy(), kLeastOwnScore);
}

std::string missed_depth(const Cell& cell, const Cell& control) {
  for (const auto& [depth, found] : cell.by_depth) {
    if (!control.by_depth.contains(depth)) continue;
    const boost::math::binomial sound(static_cast<double>(found.items),
                                      kKeptShare * control.by_depth.at(depth).accuracy());
    if (cdf(sound, found.right) >= kDepthChance) continue;
    return fmt::format("{:.4g} of {} are right at the depth of {:.0f}%", found.right, found.items,
                       100 * depth);
  }
  return "";
}

Standing standing_of(const Cell& cell, const TaskFindings& task, int64_t depths) {
  if (cell.unanswered > 0) return {cell.trouble, true};
  const double score = score_to_keep(task);
  const auto [low, high] = cell.interval();
  const auto [right, items] = cell.tally;
  const bool many = items >= std::max(kLeastItems, task.is_own ? 0 : depths);
  if (!keeps(right, items, score)) {
    return {fmt::format("{:.4g} of {} are right, and the bar is {:.0f}%", right, items,
                        100 * kKeptShare * score),
            many || task.is_own || high < kKeptShare * score};
  }
  std::string miss = missed_depth(cell, task.short_control);
  const bool enough = !miss.empty() || (many && low >= score / 2);
  return {std::move(miss), enough};
}

// Of all tasks at one length.
struct Column {
  std::vector<std::string> misses;
  std::vector<std::string> too_few;
  bool measured = false;  // By a task that keeps its score there.
  bool decided = false;   // And that has enough items.
  bool kept = true;
  bool refused = false;
};

class Assessor {
 public:
  Assessor(const Subject& subject, const Validation& validation, const ValidateRequest& request)
      : subject_(subject), validation_(validation), request_(request) {
    for (const TaskFindings& task : validation.tasks) {
      if (!subject.cells.contains(task.name)) continue;
      tasks_.push_back(&task);
      has_built_in_ = has_built_in_ || !task.is_own;
    }
  }

  Assessment run(Outcome otherwise) {
    for (const TaskFindings* task : tasks_) found_.task_lengths[task->name] = length_of(*task);
    climb();
    found_.served_change = served_change();
    if (!validation_.finished) return found_;
    Decision& decision = found_.decision = {.scaling = subject_.name};
    // The first obstacle that is found is the one to remove first.
    check_numbers();
    check_short_text();
    check_engine();
    check_length();
    const bool ready = decision.obstacle == Obstacle::none;
    decision.outcome = ready ? Outcome::ready : otherwise;
    if (ready) decision = {Outcome::ready, beyond_, served_length(), subject_.name};
    decision.reason = reason(ready);
    return found_;
  }

 private:
  bool is_model() const { return &subject_ == &validation_.subjects.front(); }
  bool lacks_baseline() const { return is_model() && validation_.baseline.empty(); }
  int64_t served_length() const { return std::min(reach_, subject_.spec.supported_length); }

  int64_t length_of(const TaskFindings& task) const {
    int64_t reached = 0;
    for (const auto& [length, cell] : subject_.cells.at(task.name)) {
      if (!standing_of(cell, task, request_.depths).miss.empty()) break;
      reached = length;
    }
    return reached;
  }

  Column column_at(int64_t length) const {
    Column column;
    for (const TaskFindings* task : tasks_) {
      for (const auto& [heading, cell] : subject_.cells.at(task->name)) {
        if (task->is_own ? cell.shortest > length : heading != length) continue;
        const auto [miss, enough] = standing_of(cell, *task, request_.depths);
        column.refused = column.refused || cell.unanswered > 0;
        column.kept = column.kept && miss.empty();
        if (!miss.empty() && enough)
          column.misses.push_back(fmt::format("{} fails at {}: {}", task->name, heading, miss));
        // Beside the built-in tasks, the user's own can only hold a length back.
        const bool fills =
            static_cast<double>(cell.longest) >= kFilledShare * static_cast<double>(length);
        if (task->is_own && (has_built_in_ || !fills)) continue;
        column.measured = true;
        column.decided = column.decided || enough;
        if (!enough) column.too_few.push_back(task->name);
      }
    }
    return column;
  }

  // Up the tested lengths, to the first that does not hold.
  void climb() {
    if (!tasks_.empty()) found_.effective_length = 0;
    for (const TaskFindings& task : validation_.tasks) {
      if (task.short_control.unanswered == 0) continue;
      beyond_ = Obstacle::prompt_refused;
      why_not_further_ =
          fmt::format("{} has no control: {}", task.name, task.short_control.trouble);
    }
    for (const int64_t length : request_.lengths) {
      const Column column = column_at(length);
      if (column.kept && column.measured) found_.effective_length = length;
      if (beyond_ == Obstacle::none) stop_at(length, column);
      if (beyond_ == Obstacle::none && column.decided) reach_ = length;
      if (!column.kept) break;
    }
    if (beyond_ != Obstacle::none || reach_ == request_.lengths.back()) return;
    beyond_ = Obstacle::not_measured;
    why_not_further_ =
        tasks_.empty()
            ? fmt::format("retrieval was not measured, since {}",
                          validation_.tasks.empty() ? "no task was asked for"
                                                    : "no task is done even in a short context")
            : fmt::format("no task has items of {} tokens", request_.lengths.back());
  }

  void stop_at(int64_t length, const Column& column) {
    if (!column.misses.empty()) {
      beyond_ = column.refused ? Obstacle::prompt_refused : Obstacle::retrieval;
      why_not_further_ = fmt::format("{}", fmt::join(column.misses, "; "));
    } else if (!column.too_few.empty()) {
      beyond_ = Obstacle::too_few_items;
      why_not_further_ = fmt::format("the items of {} at {} are too few to decide",
                                     fmt::join(column.too_few, ", "), length);
    }
  }

  double served_change() const {
    const double by_short = validation_.short_change(subject_.short_factors);
    const double by_long = validation_.short_change(subject_.long_factors);
    if (lacks_baseline() || std::isnan(by_short + by_long)) return NAN;
    if (subject_.short_prompts == ShortPrompts::either) return std::max(by_short, by_long);
    return subject_.short_prompts == ShortPrompts::short_factors ? by_short : by_long;
  }

  void object(Obstacle obstacle, const std::string& why, bool fails_a_gate) {
    if (found_.decision.obstacle == Obstacle::none) found_.decision.obstacle = obstacle;
    objections_.push_back(why);
    if (fails_a_gate) found_.failures.push_back(fmt::format("{}: {}", subject_.name, why));
  }

  void check_numbers() {
    double sum = 0;
    if (validation_.scored_text)
      sum = subject_.short_factors.loss + subject_.long_factors.loss + validation_.short_loss;
    for (const double loss : subject_.loss_by_position) sum += loss;
    for (const auto& [task, cells] : subject_.cells) {
      for (const auto& [length, cell] : cells) sum += cell.answer_loss.value_or(0);
    }
    if (!std::isfinite(sum)) object(Obstacle::broken, "a loss is not a finite number", true);
  }

  void check_short_text() {
    const std::optional<double>& gate = request_.max_short_loss;
    if (lacks_baseline()) {
      if (!gate) return;
      object(Obstacle::no_baseline,
             fmt::format("--max-short-loss has no baseline to compare with, since {}",
                         validation_.no_baseline),
             true);
    } else if (!validation_.scored_text) {
      if (!gate) return;
      object(Obstacle::no_baseline,
             "--max-short-loss cannot be judged, since a server gives no probabilities of a prompt",
             true);
    } else if (const double limit = gate.value_or(kUsualShortLoss); found_.served_change > limit) {
      const bool by_long = found_.served_change == validation_.short_change(subject_.long_factors);
      const bool differ = subject_.short_factors.loss != subject_.long_factors.loss;
      object(Obstacle::short_loss,
             fmt::format("the short-context loss rose by {:.2f}%{}, and {}% is allowed",
                         found_.served_change, by_long && differ ? " under the long factors" : "",
                         limit),
             gate.has_value());
    }
  }

  void check_engine() {
    const bool gated = request_.required_length || request_.max_short_loss;
    for (const std::string& fault : subject_.engine_faults)
      object(Obstacle::not_served, fault, gated);
    if (!subject_.can_be_served)
      object(Obstacle::not_served, "no export for the engine can hold this scaling", false);
  }

  void check_length() {
    const std::optional<int64_t>& required = request_.required_length;
    if (required && reach_ < *required) {
      const std::string effective =
          found_.effective_length && beyond_ == Obstacle::retrieval
              ? fmt::format("the effective length is {}, and ", *found_.effective_length)
              : "";
      object(beyond_, fmt::format("{}{} is required: {}", effective, *required, why_not_further_),
             true);
    } else if (served_length() <= (lacks_baseline() ? 0 : validation_.window)) {
      if (beyond_ != Obstacle::none) return object(beyond_, why_not_further_, false);
      if (reach_ > validation_.window)
        return object(Obstacle::not_served, "its factors support no longer window", false);
      object(Obstacle::only_short_lengths,
             fmt::format("no length past the window of {} was tested", validation_.window), false);
    }
  }

  std::string reason(bool ready) const {
    const std::string name = is_model() ? "the model" : subject_.name;
    const char* unfinished = subject_.spec.unfinished ? " Its search is unfinished." : "";
    if (!ready) return fmt::format("For {}, {}.{}", name, fmt::join(objections_, "; "), unfinished);
    std::string text =
        fmt::format("Up to there, {} keeps {} short-context score on {} measurable task{}.", name,
                    lacks_baseline()               ? "its own"
                    : validation_.baseline.empty() ? "the untouched model's"
                                                   : "the baseline's",
                    tasks_.size(), tasks_.size() == 1 ? "" : "s");
    text += std::isnan(found_.served_change)
                ? " Its cost to short text was not measured."
                : fmt::format(" Its loss on short text changes by {:+.2f}%.", found_.served_change);
    if (beyond_ != Obstacle::none) text += fmt::format(" Past it, {}.", why_not_further_);
    return text + unfinished;
  }

  const Subject& subject_;
  const Validation& validation_;
  const ValidateRequest& request_;
  std::vector<const TaskFindings*> tasks_;  // Those that have cells.
  bool has_built_in_ = false;
  int64_t reach_ = 0;  // As the effective length, but with enough items to be sure.
  Obstacle beyond_ = Obstacle::none;
  std::string why_not_further_;
  std::vector<std::string> objections_;
  Assessment found_;
};

}  // namespace

Assessment assess(const Subject& subject, const Validation& validation,
                  const ValidateRequest& request, Outcome otherwise) {
  return Assessor(subject, validation, request).run(otherwise);
}

}  // namespace ropesearch
