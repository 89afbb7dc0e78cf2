// Greedy decoding on a kept context. A branch keeps no rows of its own, so each step runs it whole.
// Steps are therefore made few: a guess at the next tokens runs along, and as much of it as turns
// out to be the model's own choice is taken. No result depends on the guess.
#include <algorithm>
#include <cmath>
#include <numeric>
#include <stdexcept>
#include <tuple>

#include "eval/pass/forward.h"

namespace ropesearch {
namespace {

using Tokens = std::vector<Token>;

constexpr int64_t kLongestGuess = 12;
constexpr int64_t kLongestMatch = 6;

// Answers mostly repeat what has been read: what followed the longest match of the latest tokens.
Tokens guess(const Tokens& text, int64_t count) {
  const int64_t size = std::ssize(text);
  int64_t longest = 0;
  int64_t next = size;
  for (int64_t end = size - 1; end > 0 && longest < kLongestMatch; --end) {
    int64_t matched = 0;
    while (matched < std::min(end, kLongestMatch) &&
           text[end - 1 - matched] == text[size - 1 - matched])
      ++matched;
    if (matched > longest) std::tie(longest, next) = std::pair(matched, end);
  }
  return {text.begin() + next, text.begin() + std::min(next + count, size)};
}

// Its prompt, what it has written, a guess, and a last token that is only a target.
Branch step_of(const Branch& branch, const Tokens& written, const Tokens& context) {
  Branch step{branch.at, branch.tokens};
  step.tokens.insert(step.tokens.end(), written.begin(), written.end());
  step.first_scored = std::ssize(step.tokens);
  Tokens text(context.begin(), context.begin() + branch.at);
  text.insert(text.end(), step.tokens.begin(), step.tokens.end());
  const Tokens guessed =
      guess(text, std::min(kLongestGuess, branch.generate - std::ssize(written) - 1));
  step.tokens.insert(step.tokens.end(), guessed.begin(), guessed.end());
  step.tokens.push_back(0);
  return step;
}

// Takes the choices from row `first` on, while the guess was right. False once it has ended.
bool advance(const Branch& branch, const Branch& step, const RowScores& scores, int64_t first,
             const Tokens& stops, BranchResult& found) {
  for (int64_t token = step.first_scored; token < std::ssize(step.tokens); ++token) {
    if (!std::isfinite(scores.losses[first + token - 1])) {
      found.loss = NAN;
      return false;
    }
    const auto choice = static_cast<Token>(scores.choices[first + token - 1]);
    found.generated.push_back(choice);
    if (std::ranges::count(stops, choice) > 0) return false;
    if (choice != step.tokens[token]) break;
  }
  return std::ssize(found.generated) < branch.generate;
}

}  // namespace

PassResult Evaluator::generate(const PassRequest& request) {
  const PassInput& input = request.input;
  if (!input.sums.empty() || input.reference || input.context.kept_under ||
      input.outputs != Outputs{.stop_tokens = input.outputs.stop_tokens})
    throw std::invalid_argument("a generation with other outputs");
  PassInput step{.context = {input.context.tokens, request.scaling, branch_points(input)}};
  PassResult result{.branches = std::vector<BranchResult>(input.branches.size())};
  // Those that are only scored go along in the first step.
  std::vector<size_t> open(input.branches.size());
  std::iota(open.begin(), open.end(), 0);
  while (!open.empty()) {
    step.branches.clear();
    for (const size_t index : open) {
      const Branch& branch = input.branches[index];
      step.branches.push_back(
          branch.generate > 0
              ? step_of(branch, result.branches[index].generated, input.context.tokens)
              : branch);
    }
    const PackedRows rows(step);
    run_rows(rows, step.context, request.scaling, false);
    const RowScores scores = score(rows, {rows.context, rows.size()}, true);
    const PassResult scored = make_result(step, rows, {}, scores);
    std::vector<size_t> still_open;
    for (size_t i = 0; i < open.size(); ++i) {
      const Branch& branch = input.branches[open[i]];
      BranchResult& found = result.branches[open[i]];
      if (branch.generate == 0) {
        found = scored.branches[i];
      } else if (advance(branch, step.branches[i], scores, rows.branch_starts[i],
                         input.outputs.stop_tokens, found)) {
        still_open.push_back(open[i]);
      }
    }
    open = std::move(still_open);
  }
  return result;
}

}  // namespace ropesearch
