// Requests that tests of the forward pass share.
#pragma once

#include <random>

#include "eval/pass/forward.h"

namespace ropesearch {

// Of every token after the first.
inline std::vector<float> token_losses(Evaluator& evaluator, std::span<const Token> tokens,
                                       const Scaling& scaling) {
  return evaluator
      .run({scaling,
            {.context = {{tokens.begin(), tokens.end()}}, .outputs = {.token_losses = true}}})
      .token_losses;
}

// Of the last `count` tokens, from a pass that scores no others.
inline std::vector<float> last_losses(Evaluator& evaluator, const std::vector<Token>& tokens,
                                      const Scaling& scaling, int64_t count) {
  PassRequest request{scaling, {.context = {tokens}}};
  for (int64_t token = std::ssize(tokens) - count; token < std::ssize(tokens); ++token)
    request.input.sums.push_back({token, token + 1});
  const std::vector<double> sums = evaluator.run(request).sums;
  return {sums.begin(), sums.end()};
}

// Branches of 2 to 30 of the context's own tokens. Half of them leave at its end.
inline PassInput with_branches(const std::vector<Token>& context, int64_t count,
                               std::mt19937& random) {
  PassInput input{.context = {context}, .outputs = {.token_losses = true}};
  for (int64_t i = 0; i < count; ++i) {
    const auto first = context.begin() + static_cast<int64_t>(random() % (context.size() - 30));
    const auto at = static_cast<int64_t>(i % 2 == 0 ? context.size() : random() % context.size());
    input.branches.push_back({at, {first, first + 2 + static_cast<int64_t>(random() % 29)}});
  }
  return input;
}

inline PassInput kept_under(PassInput input, const Scaling& scaling) {
  input.context.branch_points = branch_points(input);
  input.context.kept_under = scaling;
  return input;
}

// Each branch's loss and divergence count, with weights of their own.
inline PassInput with_gradient(PassInput input, const Scaling& reference) {
  float weight = 1;
  for (Branch& branch : input.branches) {
    branch.loss_weight = weight *= 0.9F;
    branch.divergence_weight = 1 - weight;
  }
  input.outputs.gradient = true;
  input.reference = reference;
  return input;
}

inline std::vector<float> branch_losses(const PassResult& result) {
  std::vector<float> losses;
  for (const BranchResult& branch : result.branches)
    losses.insert(losses.end(), branch.token_losses.begin(), branch.token_losses.end());
  return losses;
}

}  // namespace ropesearch
