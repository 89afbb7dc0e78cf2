#include "search/validate/findings.h"

#include <algorithm>

namespace ropesearch {

void Cell::add(const ItemContext& context, std::span<const Answer> answers) {
  Tally own;
  for (size_t i = 0; i < answers.size(); ++i) {
    const Answer& answer = answers[i];
    if (!answer.trouble.empty()) {
      if (unanswered++ == 0) trouble = answer.trouble;
      continue;
    }
    own.add_share(answer.score);
    if (const double depth = context.items[i].depth; !std::isnan(depth))
      by_depth[depth].add_share(answer.score);
    if (answer.loss) answer_loss = answer_loss.value_or(0) + *answer.loss;
    if (answer.margin) margins.push_back(*answer.margin);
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
  std::erase_if(by_unit, [](const Tally& unit) { return unit.items == 0; });
  return by_unit.empty() ? std::pair<double, double>(NAN, NAN) : accuracy_interval(by_unit);
}

}  // namespace ropesearch
