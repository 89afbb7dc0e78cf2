#include "eval/pass/rows.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>

namespace ropesearch {
namespace {

void require(bool holds, const char* rule) {
  if (!holds) throw std::invalid_argument(rule);
}

void check(const PassInput& input, const std::vector<int64_t>& points) {
  const int64_t length = std::ssize(input.context.tokens);
  require(points.empty() || (points.front() >= 0 && points.back() <= length),
          "a branch point outside its context");
  for (const Branch& branch : input.branches) {
    require(std::ranges::binary_search(points, branch.at),
            "a branch at a point that its kept context does not name");
    require(branch.first_scored >= 1 && branch.scored_tokens() >= 1,
            "a branch with no token to score");
  }
  require(input.sums.empty() || !input.context.kept_under,
          "a kept context's own tokens are not scored");
  require(!input.outputs.gradient || !input.branches.empty(), "a gradient with no branch");
  require(!input.outputs.gradient || length == 0 || input.context.kept_under,
          "a gradient on a context that is neither kept nor empty");
  for (const Spans& spans : input.sums) {
    require(spans.size() % 2 == 0 && std::ranges::is_sorted(spans) &&
                (spans.empty() || (spans.front() >= 1 && spans.back() <= length)),
            "scored tokens outside their context");
  }
}

}  // namespace

PackedRows::PackedRows(const PassInput& input) : points(branch_points(input)) {
  check(input, points);
  const int64_t length = std::ssize(input.context.tokens);
  if (const int64_t first = input.first_scored(); first < length) scored = {first - 1, length - 1};
  context = scored.end;
  if (!points.empty()) context = round_up(std::max(context, points.back()), kBlockRows);
  tokens.assign(input.context.tokens.begin(),
                input.context.tokens.begin() + std::min(length, context + 1));
  tokens.resize(context + 1);

  std::vector<size_t> order(input.branches.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t index) { return input.branches[index].at; });
  branch_starts.resize(order.size());
  std::vector<Token> targets;
  for (const size_t index : order) {
    const Branch& branch = input.branches[index];
    const int64_t point = std::ranges::lower_bound(points, branch.at) - points.begin();
    branch_starts[index] = std::ssize(branch_rows);
    for (int64_t i = 0; i + 1 < std::ssize(branch.tokens); ++i) {
      branch_rows.push_back({branch.at, branch.at + i, point});
      tokens.push_back(branch.tokens[i]);
      targets.push_back(branch.tokens[i + 1]);
    }
  }
  tokens.insert(tokens.end(), targets.begin(), targets.end());
  branches = std::ssize(branch_rows);
  if (branches > 0)
    branch_rows.resize(round_up(branches, kBlockRows), BranchRow(branch_rows.back()));
}

std::vector<int64_t> PackedRows::positions() const {
  std::vector<int64_t> all(size());
  std::iota(all.begin(), all.begin() + context, 0);
  for (int64_t row = 0; row < branches; ++row) all[context + row] = branch_rows[row].position;
  return all;
}

PassResult make_result(const PassInput& input, const PackedRows& rows, const RowScores& context,
                       const RowScores& branches) {
  PassResult result{.first_choices = {context.choices.begin(), context.choices.end()}};
  if (input.outputs.token_losses) result.token_losses = context.losses;
  for (const Spans& spans : input.sums) {
    double& sum = result.sums.emplace_back();
    for (size_t i = 0; i < spans.size(); i += 2) {
      for (int64_t token = spans[i]; token < spans[i + 1]; ++token)
        sum += context.losses[token - 1 - rows.scored.begin];
    }
  }
  for (size_t index = 0; index < input.branches.size(); ++index) {
    const Branch& branch = input.branches[index];
    const int64_t start = rows.branch_starts[index];
    BranchResult found{.right = true};
    for (int64_t token = 1; token < std::ssize(branch.tokens); ++token) {
      const float loss = branches.losses[start + token - 1];
      if (input.outputs.token_losses) found.token_losses.push_back(loss);
      if (token < branch.first_scored) continue;
      found.loss += loss;
      if (input.reference) found.divergence += branches.divergences[start + token - 1];
      found.right = found.right && std::isfinite(loss) &&
                    branches.choices[start + token - 1] == static_cast<float>(branch.tokens[token]);
    }
    result.branches.push_back(std::move(found));
  }
  return result;
}

}  // namespace ropesearch
