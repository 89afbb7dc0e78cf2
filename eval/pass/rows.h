// A request's tokens as the rows of a pass, and the rows' losses as its result.
#pragma once

#include "eval/pass/request.h"
#include "kernels/scalar.h"

namespace ropesearch {

// Row r predicts the token after it, so a sequence's last token is only a target. The context's
// rows come first. The branches' follow with no gaps, by ascending `at`, so that neighbours see
// much the same keys.
struct PackedRows {
  // Throws std::invalid_argument for an input that breaks the rules of request.h.
  explicit PackedRows(const PassInput& input);

  int64_t size() const { return context + branches; }
  // Where in `tokens` a row's own token and its target lie.
  int64_t token_of(int64_t row) const { return row < context ? row : row + 1; }
  int64_t target_of(int64_t row) const { return row < context ? row + 1 : row + 1 + branches; }
  std::vector<int64_t> positions() const;

  // Under branches or when kept, whole blocks. No scored row and no branch sees those that fill the
  // last.
  int64_t context = 0;
  int64_t branches = 0;
  KeyRange scored{};  // Of the context's rows.
  std::vector<Token> tokens;
  std::vector<BranchRow> branch_rows;  // As BranchRows takes them.
  std::vector<int64_t> points;
  std::vector<int64_t> branch_starts;  // In the request's order, among the branches' rows.
};

// For each row of a run of them: its target's loss and, if wanted, the model's own first choice.
struct RowScores {
  std::vector<float> losses;
  std::vector<float> choices;
  std::vector<float> divergences;  // If the pass has a reference.
};

// `context` is of rows.scored, and `branches` of all their rows.
PassResult make_result(const PassInput& input, const PackedRows& rows, const RowScores& context,
                       const RowScores& branches);

}  // namespace ropesearch
