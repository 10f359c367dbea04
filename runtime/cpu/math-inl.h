// Elementary functions on vectors. Highway's own give wrong finite answers outside their range
// (Exp(NaN) is 0) by casts that are undefined, so these never pass them such a value. Highway
// includes this file once for each instruction set.
#if defined(SHAKEDOWN_RUNTIME_CPU_MATH_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHAKEDOWN_RUNTIME_CPU_MATH_INL_H_
#undef SHAKEDOWN_RUNTIME_CPU_MATH_INL_H_
#else
#define SHAKEDOWN_RUNTIME_CPU_MATH_INL_H_
#endif

#include <hwy/contrib/math/math-inl.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {

// For x <= 0 or NaN, as after subtracting a maximum. Results that would be subnormal are zero,
// since subnormals slow some processors a hundredfold.
HWY_INLINE Vec ExpOfNegative(Vec x) {
  const auto in_range = hn::Ge(x, Splat(-87.3F));
  return hn::IfThenElse(in_range, hn::Exp(Floats(), hn::IfThenElseZero(in_range, x)),
                        hn::IfThenElseZero(hn::IsNaN(x), x));
}

HWY_INLINE Vec Exp(Vec x) {
  const auto overflows = hn::Gt(x, Splat(88.7228F));
  return hn::IfThenElse(overflows, Splat(kInfinity),
                        ExpOfNegative(hn::IfThenZeroElse(overflows, x)));
}

HWY_INLINE Vec Log(Vec x) {
  const Vec result = hn::IfThenElse(hn::Eq(x, Splat(0)), Splat(-kInfinity), hn::Log(Floats(), x));
  const auto in_range = hn::And(hn::Ge(x, Splat(0)), hn::Lt(x, Splat(kInfinity)));
  // The square root is infinity or NaN exactly where the logarithm is.
  return hn::IfThenElse(in_range, result, hn::Sqrt(x));
}

HWY_INLINE Vec Tanh(Vec x) {
  const auto is_nan = hn::IsNaN(x);
  const Vec clamped = hn::Min(hn::Max(hn::IfThenZeroElse(is_nan, x), Splat(-10)), Splat(10));
  return hn::IfThenElse(is_nan, x, hn::Tanh(Floats(), clamped));
}

HWY_INLINE Vec Sigmoid(Vec x) { return Splat(1) / (Splat(1) + Exp(hn::Neg(x))); }

// The standard normal distribution function, within 1e-7 (Abramowitz and Stegun 26.2.17), given
// the density at x.
HWY_INLINE Vec NormalDistribution(Vec x, Vec density) {
  const Vec t = Splat(1) / hn::MulAdd(hn::Abs(x), Splat(0.2316419F), Splat(1));
  Vec series = hn::MulAdd(t, Splat(1.330274429F), Splat(-1.821255978F));
  series = hn::MulAdd(t, series, Splat(1.781477937F));
  series = hn::MulAdd(t, series, Splat(-0.356563782F));
  series = hn::MulAdd(t, series, Splat(0.319381530F));
  const Vec tail = density * series * t;
  return hn::IfThenElse(hn::Lt(x, Splat(0)), tail, Splat(1) - tail);
}

HWY_INLINE Vec NormalDensity(Vec x) {
  return Splat(0.3989422804F) * ExpOfNegative(Splat(-0.5F) * x * x);
}

}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
