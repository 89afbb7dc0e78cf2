// The start-up check: every operation on fixed inputs, compared between two backends.
#pragma once

#include <string>
#include <vector>

#include "kernels/backend.h"

namespace ropesearch {

struct OperationOutput {
  std::string operation;
  std::vector<float> values;
};

struct Agreement {
  std::string operation;
  double error = 0;  // The largest |found - expected| / (|expected| + the expected values' RMS).
  double tolerance = 0;

  bool passed() const { return error <= tolerance; }  // False for NaN.
};

// The inputs depend on `shape` alone, and every dtype holds them exactly. Attention runs in several
// chunks, with queries aimed at keys on the edges of tiles and of the mask. Calls `reserve`.
std::vector<OperationOutput> run_operations(Backend& backend, const AttentionShape& shape);

// `found` was computed in `dtype`.
std::vector<Agreement> compare(const std::vector<OperationOutput>& found,
                               const std::vector<OperationOutput>& expected, Dtype dtype);

}  // namespace ropesearch
