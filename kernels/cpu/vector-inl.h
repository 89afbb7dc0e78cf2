// Vector types, conversions and the exponential that all CPU kernels share.
#if defined(ROPESEARCH_CPU_VECTOR_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_VECTOR_INL_H
#undef ROPESEARCH_CPU_VECTOR_INL_H
#else
#define ROPESEARCH_CPU_VECTOR_INL_H
#endif

#include <hwy/highway.h>

#include <algorithm>
#include <cstring>
#include <numbers>

#include "kernels/cpu/expand.h"
#include "kernels/cpu/scratch.h"
#include "kernels/cpu/tasks.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

namespace hn = hwy::HWY_NAMESPACE;

using Floats = hn::CappedTag<float, 16>;
using Words = hn::RebindToUnsigned<Floats>;
using Vector = hn::Vec<Floats>;
constexpr Floats kFloats;
constexpr Words kWords;
constexpr int64_t kLanes = hn::MaxLanes(kFloats);
constexpr float kLog2E = std::numbers::log2e_v<float>;

HWY_INLINE Vector splat(float x) { return hn::Set(kFloats, x); }
HWY_INLINE Vector load(const float* from) { return hn::LoadU(kFloats, from); }
HWY_INLINE void store(Vector x, float* to) { hn::StoreU(x, kFloats, to); }

// 2^x within 2e-7 for x <= 64, and at least 2^64 above. A NaN stays one. Results below 2^-80 are
// zero, which keeps slow denormal numbers out of the products that follow.
HWY_INLINE Vector power_of_two(Vector x) {
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_AVX3
  // Two instructions split x at its floor and put the halves together again.
  const Vector rest{_mm512_reduce_ps(x.raw, _MM_FROUND_TO_NEG_INF | _MM_FROUND_NO_EXC)};
  // A minimax fit of 2^rest on [0, 1].
  Vector fit = hn::MulAdd(splat(0.00186714452F), rest, splat(0.00901699972F));
  fit = hn::MulAdd(fit, rest, splat(0.055799935F));
  fit = hn::MulAdd(fit, rest, splat(0.240164444F));
  fit = hn::MulAdd(fit, rest, splat(0.693151312F));
  fit = hn::MulAdd(fit, rest, splat(1));
  const __mmask16 kept = _mm512_cmp_ps_mask(x.raw, splat(-80).raw, _CMP_NLT_UQ);
  return Vector{_mm512_maskz_scalef_ps(kept, fit.raw, x.raw)};
#else
#if HWY_ARCH_X86 && HWY_TARGET <= HWY_SSSE3
  x = hn::Min(splat(64), x);  // Of a NaN and a number, this instruction gives the second.
#else
  x = hn::IfThenElse(hn::Gt(x, splat(64)), splat(64), x);
#endif
  // Adding this leaves round(x) + 127 in the low bits, which is the exponent field of 2^round(x).
  const Vector magic = splat(0x1.8p23F + 127);
  const Vector shifted = hn::Add(x, magic);
  const Vector rest = hn::Sub(x, hn::Sub(shifted, magic));
  // A minimax fit of 2^rest on [-1/2, 1/2].
  Vector fit = hn::MulAdd(splat(0.00132647272F), rest, splat(0.00967151281F));
  fit = hn::MulAdd(fit, rest, splat(0.0555073374F));
  fit = hn::MulAdd(fit, rest, splat(0.240222421F));
  fit = hn::MulAdd(fit, rest, splat(0.693146978F));
  fit = hn::MulAdd(fit, rest, splat(1));
  const Vector whole = hn::BitCast(kFloats, hn::ShiftLeft<23>(hn::BitCast(kWords, shifted)));
  return hn::IfThenZeroElse(hn::Lt(x, splat(-80)), hn::Mul(fit, whole));
#endif
}

template <class Half>
HWY_INLINE void widen_halves(const std::byte* from, int64_t count, float* to) {
  const hn::Rebind<Half, Floats> halves;
  int64_t i = 0;
  for (; i + kLanes <= count; i += kLanes) {
    const auto* source = reinterpret_cast<const Half*>(from + 2 * i);
    store(hn::PromoteTo(kFloats, hn::LoadU(halves, source)), to + i);
  }
  if (i >= count) return;
  Half narrow[kLanes] = {};
  float wide[kLanes];
  std::memcpy(narrow, from + 2 * i, 2 * (count - i));
  store(hn::PromoteTo(kFloats, hn::LoadU(halves, narrow)), wide);
  std::copy_n(wide, count - i, to + i);
}

// Part of one row of a weight, as floats.
HWY_INLINE void widen(const Weight& weight, int64_t row, Range cols, float* to) {
  if (weight.quantised()) return expand(weight, {row, row + 1}, cols, to, 0);
  const std::byte* from = weight.row(row) + cols.begin * size_of(weight.dtype);
  if (weight.dtype == Dtype::bf16) {
    widen_halves<hwy::bfloat16_t>(from, cols.size(), to);
  } else if (weight.dtype == Dtype::f16) {
    widen_halves<hwy::float16_t>(from, cols.size(), to);
  } else {
    std::memcpy(to, from, 4 * cols.size());
  }
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
