// The acceptance matrix: can the model use its new window, and has it kept its old one?
#pragma once

#include "eval/acceptance/tasks.h"
#include "search/engines/engines.h"
#include "search/run/observer.h"
#include "search/run/request.h"

namespace ropesearch {

struct ValidateRequest : RunRequest {
  std::vector<std::string> scalings;  // Beside the model as it is.
  std::optional<fs::path> baseline;
  const Engine* engine = nullptr;  // The one that will serve it, if that is known.
  std::vector<int64_t> lengths;    // Ascending.
  std::vector<const Task*> tasks;
  std::vector<fs::path> ruler;
  // For each task and length. By default 20, or more where they share eight contexts.
  std::optional<int64_t> items;
  int64_t depths = 5;
  int64_t text_samples = 4;  // For the short context, and for the loss by position.
  std::optional<int64_t> control_length;
  std::string wording = kDefaultNeedle;
  Chat chat;
  uint64_t seed = 0;
  bool keep_items = false;
  std::optional<double> hourly_price;
  std::optional<int64_t> required_length;
  std::optional<double> max_short_loss;  // A rise, in percent.
};

// Returns what summary.json holds. Throws InputError before anything is written.
Json run_validation(const Model& model, const ValidateRequest& request, const Observer& observer);

// Its tables.
std::string format_validation(const Json& summary);

}  // namespace ropesearch
