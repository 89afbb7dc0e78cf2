// Head gains and the backward pass's operations on rows, against plain loops. Expected slopes are
// central differences in fp64.
#include <algorithm>
#include <numbers>
#include <numeric>

#include "tests/kernels/targets.h"

namespace ropesearch {
namespace {

using reference::tabulate;
using Row = std::vector<double>;

constexpr int64_t kRows = 77;

Row row_of(const reference::Table& table, int64_t row, int64_t first, int64_t count) {
  const auto begin = table.values.begin() + row * table.cols + first;
  return {begin, begin + count};
}

double slope_of(const std::function<double(const Row&)>& function, Row x, int64_t index) {
  constexpr double kStep = 1e-5;
  x[index] += kStep;
  const double above = function(x);
  x[index] -= 2 * kStep;
  return (above - function(x)) / (2 * kStep);
}

double activate(Activation activation, double x) {
  if (activation == Activation::silu) return x / (1 + std::exp(-x));
  if (activation == Activation::sigmoid) return 1 / (1 + std::exp(-x));
  if (activation == Activation::gelu) return x * (1 + std::erf(x / std::numbers::sqrt2)) / 2;
  return x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x))) / 2;
}

Row log_softmax(Row logits, double cap) {
  double sum = 0;
  for (double& logit : logits) {
    if (cap > 0) logit = cap * std::tanh(logit / cap);
    sum += std::exp(logit);
  }
  for (double& logit : logits) logit -= std::log(sum);
  return logits;
}

double divergence(const Row& log_reference, const Row& log_own) {
  double sum = 0;
  for (size_t i = 0; i < log_own.size(); ++i)
    sum += std::exp(log_reference[i]) * (log_reference[i] - log_own[i]);
  return sum;
}

class Gradients : public TargetTest {};

TEST_P(Gradients, EachOfManyHeadsTakesItsOwnGain) {
  const Table gains = random(1, 37);
  const Table x = random(kRows, gains.cols * 5);
  const Matrix found = operand(x);
  backend_->scale_heads(gains.values, found);
  EXPECT_TRUE(holds(found, tabulate(kRows, x.cols, [&](int64_t row, int64_t col) {
                      return x(row, col) * gains(0, col / 5);
                    })));
}

TEST_P(Gradients, GoBackThroughALinearLayer) {
  const Table matrix = random(203, 150, 0.25F);
  const Table d_out = random(300, matrix.rows);
  const Table before = random(d_out.rows, matrix.cols);
  const Matrix found = floats(before);
  backend_->add_linear(operand(d_out), back_through({weight(matrix)}), found);
  const Table transposed = tabulate(matrix.cols, matrix.rows,
                                    [&](int64_t row, int64_t col) { return matrix(col, row); });
  EXPECT_TRUE(holds(found, reference::add(before, reference::linear(d_out, transposed, {0, 0})),
                    kFp32Tolerance));
}

TEST_P(Gradients, GoBackThroughANormInPlace) {
  constexpr int64_t kWidth = 21;
  const Table in = reference::map(random(kRows, 2 * kWidth), [](double x) { return x + 0.5; });
  const Table d_out = random(kRows, in.cols);
  const Table gain = random(1, kWidth);
  for (const bool centred : {false, true}) {
    const Table expected = tabulate(kRows, in.cols, [&](int64_t row, int64_t col) {
      const int64_t first = col / kWidth * kWidth;
      const auto objective = [&](const Row& x) {
        const double mean = centred ? std::accumulate(x.begin(), x.end(), 0.0) / kWidth : 0;
        double squares = 0;
        double sum = 0;
        for (int64_t i = 0; i < kWidth; ++i) {
          squares += (x[i] - mean) * (x[i] - mean);
          sum += (x[i] - mean) * (gain(0, i) + 1) * d_out(row, first + i);
        }
        return sum / std::sqrt(squares / kWidth + 0.125);
      };
      return slope_of(objective, row_of(in, row, first, kWidth), col - first);
    });
    const Matrix found = floats(d_out);
    backend_->normalise_backward(operand(in), {weight(gain), {}, 0.125F, 1, centred}, found, found);
    EXPECT_TRUE(holds(found, expected, kFp32Tolerance)) << centred;
  }
}

TEST_P(Gradients, GoBackThroughEachActivationWithAndWithoutUps) {
  const Table gates = random(kRows, 19, 4);
  const Table ups = random(kRows, gates.cols);
  const Table d_out = random(kRows, gates.cols);
  for (const Activation activation :
       {Activation::silu, Activation::gelu, Activation::tanh_gelu, Activation::sigmoid}) {
    const auto expected = [&](int64_t which, bool gated) {
      return tabulate(kRows, gates.cols, [&](int64_t row, int64_t col) {
        return slope_of(
            [&](const Row& x) { return activate(activation, x[0]) * x[1] * d_out(row, col); },
            {gates(row, col), gated ? ups(row, col) : 1}, which);
      });
    };
    const std::array found{operand(gates), operand(ups), operand(gates)};
    backend_->gate_backward(operand(d_out), activation, found[0], found[1]);
    backend_->gate_backward(operand(d_out), activation, found[2], {});
    EXPECT_TRUE(holds(found[0], expected(0, true)));
    EXPECT_TRUE(holds(found[1], expected(1, true)));
    EXPECT_TRUE(holds(found[2], expected(0, false)));
  }
}

TEST_P(Gradients, SumOverHeadsRowsAndColumns) {
  const Table a = random(2 * kRows, 75);
  const Table b = random(a.rows, a.cols);
  const Table before = random(a.rows, 11);
  const Matrix heads = floats(before);
  backend_->add_heads(3, {operand(a), 4, 25}, heads);
  EXPECT_TRUE(holds(heads,
                    tabulate(a.rows, before.cols,
                             [&](int64_t row, int64_t col) {
                               return before(row, col) + a(row, 4 + col) + a(row, 29 + col) +
                                      a(row, 54 + col);
                             }),
                    0));

  // The last row lies in the matrices' storage, and is no part of them.
  const int64_t rows = a.rows - 1;
  Table along(rows, 1);
  Table down(1, a.cols);
  for (int64_t i = 0; i < rows * a.cols; ++i) {
    along.values[i / a.cols] += a.values[i] * b.values[i];
    down.values[i % a.cols] += a.values[i] * b.values[i];
  }
  const Matrix left = operand(a).slice(0, rows);
  const Matrix right = floats(b).slice(0, rows);
  const Matrix sums = stage_->matrix(rows, 1, Dtype::f32);
  backend_->reserve({1, kBlockRows, 1, 1, {3, 3, 25}, 0, rows});
  backend_->row_products(left, right, sums);
  EXPECT_TRUE(holds(sums, along, 0));
  EXPECT_TRUE(all_close(backend_->column_products(left, right), down.values, 0));
}

TEST_P(Gradients, OfALossAndADivergenceComeWithBoth) {
  constexpr int64_t kVocabulary = 75;
  const Table logits = random(kRows, kVocabulary, 4);
  const Table theirs = random(kRows, kVocabulary, 4);
  const Table weights = random(2, kRows);
  const std::vector<Token> targets = random_tokens(kRows, kVocabulary);
  for (const float cap : {0.0F, 3.0F}) {
    const bool compared = cap > 0;
    const auto results = [&](int64_t row, const Row& x) {
      const Row own = log_softmax(x, cap);
      const Row other = log_softmax(row_of(theirs, row, 0, kVocabulary), cap);
      return std::array<double, 3>{-own[targets[row]], compared ? divergence(other, own) : 0,
                                   static_cast<double>(std::ranges::max_element(x) - x.begin())};
    };
    const auto unset = [&] { return stage_->array(std::vector<float>(kRows, NAN)); };
    const Classification all{floats(logits),
                             compared ? floats(theirs) : Matrix{},
                             cap,
                             stage_->array(targets),
                             unset(),
                             unset(),
                             unset(),
                             stage_->operand(kRows, kVocabulary),
                             stage_->array(weights.slice(0, 1).values),
                             stage_->array(weights.slice(1, 1).values)};
    backend_->classify(all);
    const std::array found{all.nll, all.divergences, all.choices};
    for (size_t which = 0; which < found.size(); ++which) {
      const Table expected = tabulate(kRows, 1, [&](int64_t row, int64_t) {
        return results(row, row_of(logits, row, 0, kVocabulary))[which];
      });
      EXPECT_TRUE(all_close(stage_->read(found[which], kRows), expected.values, kFp32Tolerance))
          << which;
    }
    EXPECT_TRUE(holds(all.d_logits, tabulate(kRows, kVocabulary, [&](int64_t row, int64_t col) {
                        const auto objective = [&](const Row& x) {
                          const auto [loss, gap, choice] = results(row, x);
                          return weights(0, row) * loss + weights(1, row) * gap;
                        };
                        return slope_of(objective, row_of(logits, row, 0, kVocabulary), col);
                      })));
  }
}

INSTANTIATE_TEST_SUITE_P(, Gradients, testing::ValuesIn(all_targets()), target_name);

}  // namespace
}  // namespace ropesearch
