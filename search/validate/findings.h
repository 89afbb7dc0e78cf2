// What a validation has measured so far.
#pragma once

#include <cmath>

#include "eval/acceptance/items.h"
#include "search/validate/statistics.h"
#include "search/validate/validate.h"

namespace ropesearch {

// One task at one length under one scaling.
struct Cell {
  Tally tally;
  std::map<double, Tally> by_depth;
  std::vector<Tally> by_context;  // No two of these overlap.
  std::vector<std::string>
      documents;           // Each context's. It is empty unless that has the user's text.
  double answer_loss = 0;  // Summed over the answers' tokens, and over the items.
  std::vector<double> margins;

  void add(const ItemContext& context, const PassResult& result);
};

struct TaskFindings {
  std::string name;
  bool has_controls = true;  // The user's own tasks have none.
  Cell short_control;        // Empty if the item does not fit.
  Cell without_fact;
  int64_t items_per_context = 1;

  bool measurable() const {
    return !has_controls || short_control.tally.accuracy() >= kLeastShortScore;
  }
};

// Text within the original window, against the untouched model.
struct ShortContext {
  double loss = NAN;
  double agreement = NAN;  // The share of first choices that stay.
};

struct Subject {
  std::string name;
  ScalingRule rule;
  std::optional<int64_t> claimed_length;
  std::map<std::string, std::map<int64_t, Cell>> cells;  // By task and length.
  ShortContext short_factors;
  ShortContext long_factors;
  std::vector<double> loss_by_position;
};

struct Validation {
  bool finished = false;
  int64_t control_length = 0;
  int64_t searched_tokens = 0;  // Left out of the text.
  std::vector<TaskFindings> tasks;
  std::vector<Subject> subjects;                        // The untouched model first.
  std::map<int64_t, std::vector<double>> pass_seconds;  // By length.
  std::string device;
  int64_t workers = 0;
};

Json summarise(const Validation& validation, const ValidateRequest& request, const Model& model);

}  // namespace ropesearch
