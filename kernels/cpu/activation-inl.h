// Activation functions and soft caps, on the exponential of vector-inl.h.
#if defined(ROPESEARCH_CPU_ACTIVATION_INL_H) == defined(HWY_TARGET_TOGGLE)
#ifdef ROPESEARCH_CPU_ACTIVATION_INL_H
#undef ROPESEARCH_CPU_ACTIVATION_INL_H
#else
#define ROPESEARCH_CPU_ACTIVATION_INL_H
#endif

#include "kernels/cpu/vector-inl.h"

HWY_BEFORE_NAMESPACE();
namespace ropesearch::cpu::HWY_NAMESPACE {

// x * sigmoid(t).
HWY_INLINE Vector times_sigmoid(Vector x, Vector t) {
  const Vector decay = power_of_two(hn::Mul(hn::Abs(t), splat(-kLog2E)));
  const Vector numerator = hn::IfThenElse(hn::Lt(t, splat(0)), hn::Mul(x, decay), x);
  return hn::Div(numerator, hn::Add(decay, splat(1)));
}

// The normal distribution's mass below x, with erfc from Abramowitz and Stegun's 7.1.26, which is
// within 1.5e-7.
HWY_INLINE Vector normal_mass(Vector x) {
  const Vector z = hn::Mul(hn::Abs(x), splat(1 / std::numbers::sqrt2_v<float>));
  const Vector t = hn::Div(splat(1), hn::MulAdd(z, splat(0.3275911F), splat(1)));
  Vector fit = hn::MulAdd(splat(1.061405429F), t, splat(-1.453152027F));
  fit = hn::MulAdd(fit, t, splat(1.421413741F));
  fit = hn::MulAdd(fit, t, splat(-0.284496736F));
  fit = hn::MulAdd(fit, t, splat(0.254829592F));
  const Vector half_bell = power_of_two(hn::MulSub(hn::Mul(z, z), splat(-kLog2E), splat(1)));
  const Vector tail = hn::Mul(hn::Mul(fit, t), half_bell);
  return hn::IfThenElse(hn::Lt(x, splat(0)), tail, hn::Sub(splat(1), tail));
}

// The tanh form of GELU is x * sigmoid(x * (kGeluSlope + kGeluBend * x^2)).
constexpr float kGeluSlope = 2 * std::numbers::sqrt2_v<float> * std::numbers::inv_sqrtpi_v<float>;
constexpr float kGeluBend = kGeluSlope * 0.044715F;

HWY_INLINE Vector activate(Activation activation, Vector x) {
  if (activation == Activation::silu) return times_sigmoid(x, x);
  if (activation == Activation::gelu) return hn::Mul(x, normal_mass(x));
  if (activation == Activation::sigmoid) return times_sigmoid(splat(1), x);
  if (activation == Activation::identity) return x;
  if (activation == Activation::clamped) {
    x = hn::IfThenElse(hn::Gt(x, splat(kClampLimit)), splat(kClampLimit), x);
    return times_sigmoid(x, hn::Mul(x, splat(kClampedSlope)));
  }
  const Vector bend = hn::MulAdd(hn::Mul(x, x), splat(kGeluBend), splat(kGeluSlope));
  return times_sigmoid(x, hn::Mul(x, bend));
}

HWY_INLINE auto is_clamped(Vector x) { return hn::Gt(hn::Abs(x), splat(kClampLimit)); }

// What an activation multiplies.
HWY_INLINE Vector multiplicand(Activation activation, Vector x) {
  if (activation != Activation::clamped) return x;
  return hn::Add(hn::IfThenElse(is_clamped(x), hn::CopySign(splat(kClampLimit), x), x), splat(1));
}

HWY_INLINE Vector activation_slope(Activation activation, Vector x) {
  if (activation == Activation::identity) return splat(1);
  if (activation == Activation::clamped) {
    const Vector steeper = hn::Mul(x, splat(kClampedSlope));
    const Vector open = times_sigmoid(splat(1), steeper);
    return hn::IfThenZeroElse(hn::Gt(x, splat(kClampLimit)),
                              hn::MulAdd(steeper, hn::NegMulAdd(open, open, open), open));
  }
  const Vector square = hn::Mul(x, x);
  if (activation == Activation::gelu) {
    const Vector bell = power_of_two(hn::Mul(square, splat(-kLog2E / 2)));
    return hn::MulAdd(hn::Mul(x, splat(kGeluSlope / 4)), bell, normal_mass(x));
  }
  // The others are a sigmoid, alone or times x.
  const bool bent = activation == Activation::tanh_gelu;
  const Vector open = times_sigmoid(
      splat(1), bent ? hn::Mul(x, hn::MulAdd(square, splat(kGeluBend), splat(kGeluSlope))) : x);
  Vector slope = hn::NegMulAdd(open, open, open);
  if (bent) slope = hn::Mul(slope, hn::MulAdd(square, splat(3 * kGeluBend), splat(kGeluSlope)));
  return activation == Activation::sigmoid ? slope : hn::MulAdd(x, slope, open);
}

// Of a soft cap, from what it gave.
HWY_INLINE Vector cap_slope(float cap, Vector capped) {
  const Vector tanh = hn::Mul(capped, splat(1 / cap));
  return hn::NegMulAdd(tanh, tanh, splat(1));
}

// x becomes cap * tanh(x / cap). `count` is a multiple of the lanes.
HWY_INLINE void soft_cap(float cap, float* values, int64_t count) {
  for (int64_t i = 0; i < count; i += kLanes) {
    const Vector x = load(values + i);
    const Vector decay = power_of_two(hn::Mul(hn::Abs(x), splat(-2 * kLog2E / cap)));
    const Vector tanh = hn::Div(hn::Sub(splat(1), decay), hn::Add(splat(1), decay));
    store(hn::CopySign(hn::Mul(tanh, splat(cap)), x), values + i);
  }
}

}  // namespace ropesearch::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
