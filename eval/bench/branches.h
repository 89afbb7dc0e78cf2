// Times branches: in the pass that reads their context, on a kept one, and there with a gradient.
#pragma once

#include "eval/bench/bench.h"

namespace ropesearch {

inline constexpr int64_t kBenchBranchTokens = 12;

// All branches leave at the context's end, where they cost most.
struct BranchWork {
  int64_t branches = 0;  // In the pass, of kBenchBranchTokens each.
  int64_t kept_rows = 0;
};

struct BranchBenchmark {
  Timing with_branches;  // The whole pass.
  Timing on_kept;        // Under another scaling than the one that read the context.
  Timing with_gradient;  // The same rows.
  bool kept_on_host = false;
  // With the kept context, and the gradient if there is one. The peak is as in Benchmark, but that
  // on a GPU it is not measured.
  int64_t planned_bytes = 0;
  int64_t peak_bytes = 0;
};

// They leave at `at`, and have `rows` rows in all. The last may be shorter than the others.
std::vector<Branch> random_branches(const ModelConfig& config, int64_t at, int64_t rows);

// On the first device of the request. Work that does not fit the memory is left out, with a
// message.
BranchBenchmark run_branch_benchmark(const Model& model, const WorkerRequest& request,
                                     std::span<const Token> tokens, const BranchWork& work,
                                     Repeats repeats, const Notify& notify);

}  // namespace ropesearch
