// Times branches: in the pass that reads their context, on a kept one, and there with a gradient.
#pragma once

#include "eval/pass/workers.h"

namespace ropesearch {

inline constexpr int64_t kBenchBranchTokens = 12;

// All branches leave at the context's end, where they cost most.
struct BranchWork {
  int64_t branches = 0;  // In the pass, of kBenchBranchTokens each.
  int64_t kept_rows = 0;
};

// Each list has a time for each repeat, or is empty if there was no such work.
struct BranchBenchmark {
  std::vector<double> with_branches;  // The whole pass.
  std::vector<double> on_kept;        // Under another scaling than the one that read the context.
  std::vector<double> with_gradient;  // The same rows.
  bool kept_on_host = false;
};

// On the first device of the request. Work that does not fit the memory is left out, with a
// message.
BranchBenchmark run_branch_benchmark(const Model& model, const WorkerRequest& request,
                                     std::span<const Token> tokens, const BranchWork& work,
                                     int64_t repeats, const Notify& notify);

}  // namespace ropesearch
