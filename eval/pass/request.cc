#include "eval/pass/request.h"

#include <algorithm>
#include <set>

namespace ropesearch {

int64_t PassInput::first_scored() const {
  int64_t first = std::ssize(context.tokens);
  if (context.kept_under) return first;
  if (outputs.token_losses || outputs.first_choices) return 1;
  for (const Spans& spans : sums) {
    if (!spans.empty()) first = std::min(first, spans.front());
  }
  return first;
}

int64_t PassInput::tokens() const {
  int64_t count = std::ssize(context.tokens);
  for (const Branch& branch : branches) count += std::ssize(branch.tokens) + branch.generate;
  return count;
}

bool PassInput::generates() const {
  return std::ranges::any_of(branches, [](const Branch& branch) { return branch.generate > 0; });
}

void PassLimits::cover(const PassInput& input) {
  const int64_t own = std::ssize(input.context.tokens);
  length = std::max(length, own);
  const int64_t rows = input.tokens() - own - std::ssize(input.branches);
  branch_rows = std::max(branch_rows, rows);
  if (input.outputs.gradient) gradient_rows = std::max(gradient_rows, rows);
  if (input.reference) reference_rows = std::max(reference_rows, rows);
  branch_points = std::max(branch_points, std::ssize(ropesearch::branch_points(input)));
  if ((input.context.kept_under || input.generates()) && own > 0) {
    const bool twice = input.reference && input.reference != input.context.kept_under;
    kept_contexts = std::max<int64_t>(kept_contexts, twice ? 2 : 1);
  }
}

std::vector<int64_t> branch_points(const PassInput& input) {
  const Context& context = input.context;
  std::set<int64_t> points;
  if (context.kept_under && !context.tokens.empty()) {
    points.insert(context.branch_points.begin(), context.branch_points.end());
  } else {
    for (const Branch& branch : input.branches) points.insert(branch.at);
  }
  return {points.begin(), points.end()};
}

}  // namespace ropesearch
