// What a validation has measured so far.
#pragma once

#include <cmath>

#include "eval/acceptance/items.h"
#include "eval/tasks/units.h"
#include "search/results/decision.h"
#include "search/run/named_scaling.h"
#include "search/validate/reader.h"
#include "search/validate/statistics.h"

namespace ropesearch {

// One task at one length under one scaling.
struct Cell {
  Tally tally;
  std::map<double, Tally> by_depth;
  std::vector<Tally> by_context;  // No two of these overlap.
  // Each context's. It is empty unless that has the user's text.
  std::vector<std::string> documents;
  std::optional<double> answer_loss;  // Summed over the answers' tokens, and over the items.
  // Items that a server refused or cut, which are in no tally; and how, for the first.
  int64_t unanswered = 0;
  std::string trouble;
  std::vector<double> margins;
  int64_t shortest = INT64_MAX;  // Of its contexts, which differ only in the user's own tasks.
  int64_t longest = 0;

  void add(const ItemContext& context, std::span<const Answer> answers);
  std::pair<double, double> interval() const;
};

struct TaskFindings {
  std::string name;
  bool is_own = false;  // The user's. Its control is its items within the baseline's window.
  Cell short_control;   // Empty if the item does not fit.
  Cell without_fact;
  int64_t items_per_context = 1;

  bool measurable() const { return is_own || short_control.tally.accuracy() >= kLeastShortScore; }
};

// Text within the baseline's window.
struct ShortContext {
  double loss = NAN;
  double agreement = NAN;  // The share of the baseline's first choices that stay.
};

// Which of a scaling's two lists a short prompt gets.
enum class ShortPrompts { short_factors, long_factors, either };

struct Subject {
  std::string name;
  NamedSpec spec;
  bool gated = false;
  ShortPrompts short_prompts = ShortPrompts::either;
  std::vector<std::string> engine_faults;
  bool can_be_served = true;
  std::map<std::string, std::map<int64_t, Cell>> cells;  // By task and length.
  ShortContext short_factors;
  ShortContext long_factors;
  std::vector<double> loss_by_position;
};

struct Validation {
  bool finished = false;
  std::string baseline;      // What it is, in words. Empty where the model is its own.
  std::string no_baseline;   // And then why it has no other.
  int64_t window = 0;        // The baseline's.
  double short_loss = NAN;   // The baseline's.
  bool scored_text = false;  // Not every server can.
  std::vector<std::string> notes;
  int64_t control_length = 0;
  int64_t searched_tokens = 0;  // Left out of the text.
  std::vector<TaskFindings> tasks;
  std::vector<Subject> subjects;                        // The model as it is first.
  std::map<int64_t, std::vector<double>> pass_seconds;  // By length.
  std::string device;
  int64_t workers = 0;

  // In percent.
  double short_change(const ShortContext& found) const {
    return 100 * (found.loss / short_loss - 1);
  }
};

}  // namespace ropesearch
