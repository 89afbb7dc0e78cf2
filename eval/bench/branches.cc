#include "eval/bench/branches.h"

#include "eval/bench/bench.h"
#include "eval/bench/shapes.h"
#include "eval/model/gains.h"
#include "kernels/error.h"

namespace ropesearch {
namespace {

// They have `rows` rows in all. The last may be shorter than the others.
std::vector<Branch> branches_of(const ModelConfig& config, int64_t at, int64_t rows) {
  std::vector<Branch> branches;
  for (int64_t left = rows; left > 0; left -= kBenchBranchTokens - 1) {
    branches.push_back({at, random_tokens(config, std::min(kBenchBranchTokens, left + 1), left)});
  }
  return branches;
}

}  // namespace

BranchBenchmark run_branch_benchmark(const Model& model, const WorkerRequest& request,
                                     std::span<const Token> tokens, const BranchWork& work,
                                     int64_t repeats, const Notify& notify) {
  const int64_t length = std::ssize(tokens);
  BranchBenchmark result;
  // The first pass warms up, and reads a context that is to be kept.
  const auto time = [&](const PassRequest& pass, const std::string& name) -> std::vector<double> {
    PassLimits limits;
    limits.cover(pass.input);
    std::optional<Workers> workers;
    try {
      workers.emplace(model, request, limits, 1, [](const std::string&) {});
    } catch (const InputError& error) {
      notify(fmt::format("{}: left out; {}", name, error.what()));
      return {};
    }
    Evaluator& evaluator = workers->front();
    result.kept_on_host = result.kept_on_host || evaluator.plan().host_contexts() > 0;
    return repeat_pass(evaluator, pass, evaluator.run(pass), repeats, name, notify);
  };

  PassRequest pass = whole_pass(model, tokens);
  if (work.branches > 0) {
    pass.input.branches =
        branches_of(model.config, length, work.branches * (kBenchBranchTokens - 1));
    result.with_branches = time(pass, "Pass with branches");
  }
  if (work.kept_rows > 0) {
    pass.input.branches = branches_of(model.config, length, work.kept_rows);
    pass.input.context.branch_points = {length};
    pass.input.context.kept_under = pass.scaling;
    pass.scaling = compose(pass.scaling, yarn_scaling(model.config.rope.rotary, 2));
    pass.scaling.dual_chunks = pass.input.context.kept_under->dual_chunks;
    result.on_kept = time(pass, "Rows on a kept context");
    if (has_gradients(model.config) && pass.scaling.dual_chunks.size == 0) {
      for (Branch& branch : pass.input.branches) branch.loss_weight = 1;
      pass.input.outputs.gradient = true;
      result.with_gradient = time(pass, "The same rows with a gradient");
    }
  }
  return result;
}

}  // namespace ropesearch
