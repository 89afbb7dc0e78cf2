// The acceptance matrix: can the model use its new window, and has it kept its old one?
#pragma once

#include "eval/acceptance/items.h"
#include "search/engines/engines.h"
#include "search/run/observer.h"
#include "search/run/request.h"
#include "search/validate/endpoint.h"

namespace ropesearch {

struct ValidateRequest : RunRequest {
  std::vector<std::string> scalings;        // Beside the model as it is.
  std::optional<EndpointRequest> endpoint;  // In place of the model's weights.
  std::optional<int64_t> original_length;   // The user's word on the model's window.
  int64_t concurrency = 1;                  // Of its requests.
  std::optional<fs::path> baseline;
  std::optional<EndpointRequest> baseline_endpoint;
  const Engine* engine = nullptr;  // The one that will serve it, if that is known.
  std::vector<int64_t> lengths;    // Ascending.
  std::vector<const Task*> tasks;
  std::vector<fs::path> ruler;
  std::vector<fs::path> questions;
  // For each task and length. By default 20, or more where they share eight contexts.
  std::optional<int64_t> items;
  int64_t depths = 5;
  int64_t text_samples = 4;  // For the short context, and for the loss by position.
  std::optional<int64_t> control_length;
  std::string wording = kDefaultNeedle;
  Asking asking;  // The model's template and its stop tokens are filled in later.
  uint64_t seed = 0;
  bool keep_items = false;
  bool dry_run = false;
  std::optional<double> hourly_price;
  std::optional<int64_t> required_length;
  std::optional<double> max_short_loss;  // A rise, in percent.

  // So that a server gets the items of the folder's local result: how many shared a context in each
  // task, and the files of its scalings, whose searches' text was left out.
  std::map<std::string, int64_t> items_per_context;
  std::vector<fs::path> scored_files;
};

// Each returns what summary.json holds, or for a dry run the plan, and throws InputError before
// anything is written. The second needs of the model's folder only the config and the tokenizer.
Json run_validation(const Model& model, ValidateRequest request, const Observer& observer);
Json run_served_validation(ValidateRequest request, const Observer& observer);

// Its tables.
std::string format_validation(const Json& summary);
std::string format_plan(const Json& plan);

}  // namespace ropesearch
