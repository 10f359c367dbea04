// The softmax of one line, for the kernels that contain one. Highway includes this file once for
// each instruction set.
#if defined(SHAKEDOWN_OPS_SOFTMAX_CPU_INL_H_) == defined(HWY_TARGET_TOGGLE)
#ifdef SHAKEDOWN_OPS_SOFTMAX_CPU_INL_H_
#undef SHAKEDOWN_OPS_SOFTMAX_CPU_INL_H_
#else
#define SHAKEDOWN_OPS_SOFTMAX_CPU_INL_H_
#endif

#include "ops/common/lines_cpu-inl.h"
#include "runtime/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {

struct SoftmaxSums {
  Vec max;
  // Of exp(x - max). A NaN in the line makes it NaN.
  Vec total;
};

// `out` may be `x`.
template <typename Line>
HWY_INLINE SoftmaxSums SoftmaxOfLine(const Line& line, const float* x, float* out) {
  const Vec max = line.Max(x);
  const Vec total = line.Sum([&](auto at) SIMD_LAMBDA {
    const Vec weight = ExpOfNegative(at.Load(x) - max);
    at.Store(weight, out);
    return weight;
  });
  const Vec inverse = Splat(1) / total;
  line.Each([&](auto at) SIMD_LAMBDA { at.Store(at.Load(out) * inverse, out); });
  return {max, total};
}

}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#endif
