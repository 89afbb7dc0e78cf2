// `inspect`: what a config alone says about extending a model.
#pragma once

#include <optional>

#include "eval/model/architecture.h"
#include "search/space/extension.h"

namespace ropesearch {

struct InspectRequest {
  fs::path model;  // A folder or a GGUF file.
  std::optional<int64_t> original_length;
  std::optional<int64_t> target_length;  // By default, the model's own.
  int64_t memory = 0;
  int64_t tflops = 0;  // The rate that the search's hours assume.
};

// An engine's KV cache, at so many bits a value.
struct CacheSize {
  int bits = 0;
  int64_t bytes_per_token = 0;
  int64_t bytes_per_request = 0;
  // Beside 16-bit weights. Empty if the cache stops growing before it fills the memory, or if the
  // parameters are not known.
  std::optional<int64_t> longest_input;
};

struct SearchCost {
  std::string name;   // Of an algorithm, or "verdict".
  double passes = 0;  // Pass equivalents, at most.
  double hours = 0;
};

struct Inspection {
  Architecture model;  // What its `not_known` names is zero or empty below.
  Rotary rotary;
  std::string original_length_source;
  int64_t target_length = 0;
  std::vector<double> turns;  // Of each pair, within the original length.
  int64_t turning_pairs = 0;  // The others stand still.
  int64_t critical_pair = 0;
  std::vector<CacheSize> caches;
  // Both are empty unless the target is past the original length.
  std::vector<NamedScaling> closed_forms;  // Absolute.
  std::vector<SearchCost> search_costs;

  bool has_parameters() const { return model.not_known.parameters.empty(); }
  bool has_cache() const { return model.not_known.cache.empty(); }
  bool has_rotary() const { return model.not_known.rotary.empty(); }
  bool has_arithmetic() const { return has_parameters() && has_cache(); }

  // Of the default algorithm and the verdict.
  double default_passes() const { return search_costs.front().passes + search_costs.back().passes; }

  double wavelength(size_t pair) const {
    return static_cast<double>(rotary.original_length) / turns[pair];
  }
};

// What `bench` has timed at one length. The rows are at the end of a kept context.
struct TimedWork {
  int64_t length = 0;
  double pass_seconds = 0;
  int64_t rows = 0;
  double rows_seconds = 0;
  double gradient_seconds = 0;  // Zero for a model that has no gradient.
};

// The default search on one device, with its verdict, at most.
struct TimedSearch {
  int64_t original_length = 0;  // The model's or, if that is no shorter, a quarter of the length.
  int64_t evaluations = 0;
  int64_t steps = 0;
  double pass_equivalents = 0;
  double flops = 0;
  double seconds = 0;
  double candidate_seconds = 0;  // On the long context.
};

TimedSearch time_default_search(const ModelConfig& config, const TimedWork& timed);

// Throws InputError.
Inspection inspect_model(const InspectRequest& request);

}  // namespace ropesearch
