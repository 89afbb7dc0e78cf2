#include "eval/bench/branches.h"

#include "eval/bench/shapes.h"
#include "eval/model/gains.h"
#include "kernels/error.h"

namespace ropesearch {

std::vector<Branch> random_branches(const ModelConfig& config, int64_t at, int64_t rows) {
  std::vector<Branch> branches;
  for (int64_t left = rows; left > 0; left -= kBenchBranchTokens - 1) {
    branches.push_back({at, random_tokens(config, std::min(kBenchBranchTokens, left + 1), left)});
  }
  return branches;
}

BranchBenchmark run_branch_benchmark(const Model& model, const WorkerRequest& request,
                                     std::span<const Token> tokens, const BranchWork& work,
                                     Repeats repeats, const Notify& notify) {
  const int64_t length = std::ssize(tokens);
  BranchBenchmark result;
  std::optional<Workers> workers;
  // False, with a message, if it does not fit.
  const auto open_for = [&](const PassInput& input, const std::string& name) {
    PassLimits limits;
    limits.cover(input);
    try {
      workers.emplace(model, request, limits, 1, [](const std::string&) {});
    } catch (const InputError& error) {
      notify(fmt::format("{}: left out; {}", name, error.what()));
    }
    return workers.has_value();
  };
  // The first pass warms up, and reads a context that is to be kept.
  const auto time = [&](const PassRequest& pass, const std::string& name) {
    Evaluator& evaluator = workers->front();
    return repeat_pass(evaluator, pass, evaluator.run(pass), repeats, name, notify);
  };

  PassRequest pass = whole_pass(model, tokens);
  if (work.branches > 0) {
    pass.input.branches =
        random_branches(model.config, length, work.branches * (kBenchBranchTokens - 1));
    const std::string name = "Pass with branches";
    if (open_for(pass.input, name)) result.with_branches = time(pass, name);
  }
  if (work.kept_rows > 0) {
    pass.input.branches = random_branches(model.config, length, work.kept_rows);
    pass.input.context.branch_points = {length};
    pass.input.context.kept_under = pass.scaling;
    pass.scaling = compose(pass.scaling, yarn_scaling(model.config.rope.rotary, 2));
    pass.scaling.dual_chunks = pass.input.context.kept_under->dual_chunks;
    PassRequest step = pass;
    for (Branch& branch : step.input.branches) branch.loss_weight = 1;
    step.input.outputs.gradient = true;
    const std::string rows = "Rows on a kept context";
    const std::string gradient = "The same rows with a gradient";
    const bool steps = has_gradients(model.config) && pass.scaling.dual_chunks.size == 0 &&
                       open_for(step.input, gradient);
    if (!steps && !open_for(pass.input, rows)) return result;
    result.on_kept = time(pass, rows);
    if (steps) result.with_gradient = time(step, gradient);
    const Evaluator& evaluator = workers->front();
    result.kept_on_host = evaluator.plan().host_contexts() > 0;
    result.planned_bytes = evaluator.plan().total_bytes();
    if (evaluator.backend().name() == "cpu") result.peak_bytes = peak_resident_bytes();
  }
  return result;
}

}  // namespace ropesearch
