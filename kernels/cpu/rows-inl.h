// Operations on each token alone: embedding, norm, rotation and gates.
#if defined(ROPESEARCH_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_ROWS_INL_H
#undef ROPESEARCH_CPU_ROWS_INL_H
#else
#define ROPESEARCH_CPU_ROWS_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>

#include "kernels/cpu/activation-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

inline void embed(const Weight& table, float scale, const Token* tokens, Matrix residual) {
  thread_local Scratch scratch;
  float* wide = scratch.floats(table.cols);
  for (int64_t row = 0; row < kBlockRows; ++row) {
    // Spare lanes repeat the last token, so that they hold ordinary numbers throughout a pass.
    if (row < residual.rows) widen(table, tokens[row], {0, table.cols}, wide);
    for (int64_t col = 0; col < table.cols; ++col) element(residual, row, col) = scale * wide[col];
  }
}

inline void rotary_table(const RotaryAngles& angles, Matrix table) {
  constexpr double kTurn = 2 * std::numbers::pi;
  const int64_t pairs = table.cols / 2;
  const Vector gain = splat(angles.attention_factor);
  HWY_ALIGN float reduced[kBlockRows] = {};
  for (int64_t pair = 0; pair < pairs; ++pair) {
    // Whole turns are removed in fp64; what is left is exact enough in fp32.
    for (int64_t row = 0; row < table.rows; ++row) {
      const int64_t position = angles.positions[row];
      const double* frequencies = position < angles.start_tokens ? angles.unscaled : angles.scaled;
      const double angle = static_cast<double>(position) * frequencies[pair];
      reduced[row] = static_cast<float>(angle - kTurn * std::rint(angle * (1 / kTurn)));
    }
    for (int64_t lane = 0; lane < kBlockRows; lane += kLanes) {
      const Vector angle = load(reduced + lane);
      store(hn::Mul(hn::Cos(kFloats, angle), gain), &element(table, lane, pair));
      store(hn::Mul(hn::Sin(kFloats, angle), gain), &element(table, lane, pairs + pair));
    }
  }
}

constexpr int64_t kBlockVectors = kBlockRows / kLanes;

// For each token of a block, the mean over `cols` columns of what term(x, v, sum) adds to `sum`.
template <class Term>
HWY_INLINE void average(const float* from, int64_t cols, Vector (&means)[kBlockVectors],
                        const Term& term) {
  for (Vector& mean : means) mean = splat(0);
  for (int64_t col = 0; col < cols; ++col) {
#pragma GCC unroll 4
    for (int64_t v = 0; v < kBlockVectors; ++v) {
      term(load(from + col * kBlockRows + v * kLanes), v, means[v]);
    }
  }
  for (Vector& mean : means) mean = hn::Div(mean, splat(static_cast<float>(cols)));
}

inline void normalise(Matrix in, const Norm& norm, bool add, Matrix out) {
  const int64_t width = norm.gain.cols;
  thread_local Scratch scratch;
  float* gains = scratch.floats(2 * width);
  float* biases = gains + width;
  widen(norm.gain, 0, {0, width}, gains);
  std::fill_n(biases, width, 0.0F);
  if (!norm.bias.empty()) widen(norm.bias, 0, {0, width}, biases);
  for (int64_t first = 0; first < in.cols; first += width) {
    const float* from = &element(in, 0, first);
    float* to = &element(out, 0, first);
    Vector centres[kBlockVectors];
    Vector scales[kBlockVectors];
    for (Vector& centre : centres) centre = splat(0);
    if (norm.centred) {
      average(from, width, centres,
              [](Vector x, int64_t, Vector& sum) HWY_ATTR { sum = hn::Add(sum, x); });
    }
    average(from, width, scales, [&](Vector x, int64_t v, Vector& sum) HWY_ATTR {
      x = hn::Sub(x, centres[v]);
      sum = hn::MulAdd(x, x, sum);
    });
    for (Vector& scale : scales) {
      scale = hn::Div(splat(1), hn::Sqrt(hn::Add(scale, splat(norm.epsilon))));
    }
    for (int64_t col = 0; col < width; ++col) {
      const Vector gain = splat(gains[col] + norm.gain_offset);
#pragma GCC unroll 4
      for (int64_t v = 0; v < kBlockVectors; ++v) {
        const int64_t i = col * kBlockRows + v * kLanes;
        const Vector unit = hn::Mul(hn::Sub(load(from + i), centres[v]), scales[v]);
        const Vector y = hn::MulAdd(unit, gain, splat(biases[col]));
        store(add ? hn::Add(y, load(to + i)) : y, to + i);
      }
    }
  }
}

inline void rotate(Matrix table, const HeadPairs& where, Matrix x) {
  const int64_t pairs = table.cols / 2;
  for (int64_t col = where.first; col < x.cols; col += where.head_dim) {
    for (int64_t pair = 0; pair < pairs; ++pair) {
      const float* cosines = &element(table, 0, pair);
      const float* sines = &element(table, 0, pairs + pair);
      float* firsts = &element(x, 0, col + (where.adjacent ? 2 * pair : pair));
      float* seconds = firsts + (where.adjacent ? 1 : pairs) * kBlockRows;
      for (int64_t i = 0; i < kBlockRows; i += kLanes) {
        const Vector cosine = load(cosines + i);
        const Vector sine = load(sines + i);
        const Vector first = load(firsts + i);
        const Vector second = load(seconds + i);
        store(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), firsts + i);
        store(hn::MulAdd(first, sine, hn::Mul(second, cosine)), seconds + i);
      }
    }
  }
}

inline void multiply_by(Matrix by, Activation activation, Matrix x) {
  for (int64_t col = 0; col < x.cols; ++col) {
    const float* factors = &element(by, 0, by.cols == 1 ? 0 : col);
    float* values = &element(x, 0, col);
    for (int64_t i = 0; i < kBlockRows; i += kLanes) {
      const Vector value = multiplicand(activation, load(values + i));
      store(hn::Mul(value, activate(activation, load(factors + i))), values + i);
    }
  }
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
