#include "eval/tasks/control.h"

#include <algorithm>

namespace ropesearch {
namespace {

// Of the sample's context: what a window holds, and from where on it counts.
struct Cut {
  int64_t begin = 0;
  int64_t counted = 0;
  int64_t end = 0;
};

Sample cut_out(const Sample& sample, Cut cut, int64_t opening, int64_t closing) {
  const std::vector<Token>& all = sample.input.context.tokens;
  Sample part{.document = sample.document};
  std::vector<Token>& tokens = part.input.context.tokens;
  tokens.assign(all.begin(), all.begin() + opening);
  tokens.insert(tokens.end(), all.begin() + cut.begin, all.begin() + cut.end);
  tokens.insert(tokens.end(), all.end() - closing, all.end());
  const int64_t shift = cut.begin - opening;
  for (const Part text : {kText, kShortText}) {
    const Spans& spans = sample.input.sums[text];
    for (size_t i = 0; i < spans.size(); i += 2) {
      const int64_t begin = std::max(spans[i], cut.counted) - shift;
      const int64_t end = std::min(spans[i + 1], cut.end) - shift;
      if (begin < end) part.input.sums[text].insert(part.input.sums[text].end(), {begin, end});
    }
  }
  for (size_t i = 0; i < sample.kinds.size(); ++i) {
    if (sample.facts[2 * i] < cut.counted || sample.facts[2 * i] >= cut.end) continue;
    part.input.branches.emplace_back(sample.input.branches[i]).at = std::ssize(tokens);
    part.kinds.push_back(sample.kinds[i]);
  }
  return part;
}

}  // namespace

std::vector<Sample> in_windows(const Sample& sample, int64_t window, int64_t opening,
                               int64_t closing) {
  const Spans& facts = sample.facts;
  int64_t longest = 0;
  for (size_t i = 0; i < facts.size(); i += 2) longest = std::max(longest, facts[i + 1] - facts[i]);
  for (const Branch& branch : sample.input.branches)
    longest = std::max(longest, std::ssize(branch.tokens));
  const int64_t held = window - opening - closing - longest;
  if (held < std::max<int64_t>(2 * longest, 2)) return {};
  const int64_t last = std::ssize(sample.input.context.tokens) - closing;
  std::vector<Sample> windows;
  for (Cut cut{.counted = opening}; cut.counted < last; cut.counted = cut.end) {
    cut.begin = std::max(opening, cut.counted - ceil_div(held, kWindowOverlap));
    cut.end = std::min(cut.begin + held, last);
    const auto edge = std::ranges::upper_bound(facts, cut.end);
    if ((edge - facts.begin()) % 2 == 1) cut.end = *(edge - 1);
    windows.push_back(cut_out(sample, cut, opening, closing));
  }
  return windows;
}

}  // namespace ropesearch
