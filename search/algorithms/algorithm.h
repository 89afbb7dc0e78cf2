// Ask and tell. An algorithm sees no model, thread, file or budget.
#pragma once

#include <memory>
#include <span>

#include "search/space/extension.h"

namespace ropesearch {

// Candidates are numbered from 0 in the order proposed, and samples from 0 too.
struct Generation {
  std::vector<int64_t> carried;     // Earlier candidates that the new ones are ranked against.
  std::vector<Scaling> candidates;  // Multipliers.
  int64_t first_sample = 0;         // All are scored on the same run of samples from here.
};

struct Finalist {
  std::string name;
  int64_t candidate = 0;
};

class Algorithm {
 public:
  virtual ~Algorithm() = default;

  // Depends only on the seed and on what was told.
  virtual Generation ask() = 0;
  // The losses of the carried candidates and then of the new ones; NaN for one that failed. The
  // last call may leave out some new ones from the end.
  virtual void tell(std::span<const double> losses) = 0;
  // At most kMostFinalists candidates that did not fail, the incumbent first.
  virtual std::vector<Finalist> finalists() const = 0;
};

inline constexpr int64_t kMostFinalists = 5;

struct AlgorithmKind {
  std::string_view name;
  int64_t samples;          // For each candidate, by default.
  int64_t generation_size;  // New candidates in a usual generation.
  // The paper's budget. An algorithm that has one also judges its finalists on its own samples.
  std::optional<int64_t> paper_evaluations;
  bool needle_at_start;  // Under the needle objective: one needle, before all the text.
  std::unique_ptr<Algorithm> (*make)(const Extension& extension, int64_t samples, uint64_t seed);
};

extern const AlgorithmKind kAuto;
extern const AlgorithmKind kLongRope;
extern const AlgorithmKind kLongRope2;
inline constexpr const AlgorithmKind* kAlgorithms[] = {&kAuto, &kLongRope, &kLongRope2};

// Searches short factors under `extension.held`, whose attention factor they keep.
std::unique_ptr<Algorithm> make_readjustment(const Extension& extension, int64_t samples,
                                             uint64_t seed);

std::vector<std::string_view> algorithm_names();
// Throws InputError for an unknown name.
const AlgorithmKind& find_algorithm(const std::string& name);

// The indices of the losses that are not NaN, lowest loss first and in order among equals.
std::vector<int64_t> ranking(std::span<const double> losses);

}  // namespace ropesearch
