#include "search/validate/findings.h"

#include <algorithm>

namespace ropesearch {

void Cell::add(const ItemContext& context, const PassResult& result) {
  Tally own;
  for (const Item& item : context.items) {
    const BranchResult& answer = result.branches.at(item.best_branch(result));
    own.add(answer.right);
    if (!std::isnan(item.depth)) by_depth[item.depth].add(answer.right);
    answer_loss += answer.loss;
    const auto decoys = std::span(result.branches).subspan(item.branch + 1, item.decoys);
    if (!decoys.empty())
      margins.push_back(std::ranges::min(decoys, {}, &BranchResult::loss).loss - answer.loss);
  }
  tally.add(own);
  shortest = std::min(shortest, context.length());
  longest = std::max(longest, context.length());
  const int64_t window = context.window.value_or(std::ssize(by_context));
  if (window == std::ssize(by_context)) {
    by_context.emplace_back();
    documents.push_back(context.document);
  }
  by_context.at(window).add(own);
}

std::pair<double, double> Cell::interval() const {
  const Units units = choose_units(documents);
  std::vector<Tally> by_unit(units.count);
  for (size_t i = 0; i < by_context.size(); ++i) by_unit[units.of_context[i]].add(by_context[i]);
  return accuracy_interval(by_unit);
}

}  // namespace ropesearch
