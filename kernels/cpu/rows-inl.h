// Operations on each token alone: embedding, norm and rotation.
#if defined(ROPESEARCH_CPU_ROWS_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_ROWS_INL_H
#undef ROPESEARCH_CPU_ROWS_INL_H
#else
#define ROPESEARCH_CPU_ROWS_INL_H
#endif

#include <hwy/contrib/math/math-inl.h>

#include <cmath>

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

inline void embed(const Weight& table, const Token* tokens, Matrix residual) {
  thread_local Scratch scratch;
  float* wide = scratch.floats(table.cols);
  for (int64_t row = 0; row < kBlockRows; ++row) {
    // Spare lanes repeat the last token, so that they hold ordinary numbers throughout a pass.
    if (row < residual.rows) widen(table, tokens[row], {0, table.cols}, wide);
    for (int64_t col = 0; col < table.cols; ++col) element(residual, row, col) = wide[col];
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

inline void rms_norm(Matrix residual, const Weight& gain, float epsilon, Matrix out) {
  thread_local Scratch scratch;
  float* gains = scratch.floats(gain.cols);
  widen(gain, 0, {0, gain.cols}, gains);
  const float* from = block_of(residual, 0);
  float* to = block_of(out, 0);
  constexpr int64_t kVectors = kBlockRows / kLanes;
  Vector scales[kVectors];
  for (Vector& scale : scales) scale = splat(0);
  for (int64_t col = 0; col < gain.cols; ++col) {
#pragma GCC unroll 4
    for (int64_t v = 0; v < kVectors; ++v) {
      const Vector x = load(from + col * kBlockRows + v * kLanes);
      scales[v] = hn::MulAdd(x, x, scales[v]);
    }
  }
  for (Vector& scale : scales) {
    const Vector mean = hn::Div(scale, splat(static_cast<float>(gain.cols)));
    scale = hn::Div(splat(1), hn::Sqrt(hn::Add(mean, splat(epsilon))));
  }
  for (int64_t col = 0; col < gain.cols; ++col) {
#pragma GCC unroll 4
    for (int64_t v = 0; v < kVectors; ++v) {
      const int64_t i = col * kBlockRows + v * kLanes;
      store(hn::Mul(hn::Mul(load(from + i), scales[v]), splat(gains[col])), to + i);
    }
  }
}

inline void rotate(Matrix table, int64_t head_dim, Matrix x) {
  const int64_t half = table.cols / 2 * kBlockRows;
  const float* cosines = block_of(table, 0);
  for (int64_t col = 0; col < x.cols; col += head_dim) {
    float* head = &element(x, 0, col);
    for (int64_t i = 0; i < half; i += kLanes) {
      const Vector cosine = load(cosines + i);
      const Vector sine = load(cosines + half + i);
      const Vector first = load(head + i);
      const Vector second = load(head + half + i);
      store(hn::NegMulAdd(second, sine, hn::Mul(first, cosine)), head + i);
      store(hn::MulAdd(first, sine, hn::Mul(second, cosine)), head + half + i);
    }
  }
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
