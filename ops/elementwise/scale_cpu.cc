#include "ops/common/convert.h"
#include "ops/elementwise/family.h"
#include "ops/elementwise/scale.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/elementwise/scale_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// Out = (X + before) * scale + after. As in Paddle, the three first become X's type.
template <typename T>
Launch BindAffineOf(const Binding& op, T before, T scale, T after) {
  const T* const x = op.Data<T>("X");
  T* const out = op.Data<T>("Out");
  if constexpr (std::is_same_v<T, float>) {
    return PointwiseVectors(op.Size("X"), 1, [=](auto at) SIMD_LAMBDA {
      at.Store(hn::MulAdd(at.Load(x) + Splat(before), Splat(scale), Splat(after)), out);
    });
  } else {
    // Unsigned, so that overflow wraps round.
    using Unsigned = std::conditional_t<std::is_integral_v<T>, uint64_t, T>;
    return [=, size = op.Size("X")] {
      ParallelFor(size, kParallelGrain, [=](int64_t begin, int64_t end) {
        for (int64_t i = begin; i < end; ++i) {
          out[i] = static_cast<T>((static_cast<Unsigned>(x[i]) + before) * scale + after);
        }
      });
    };
  }
}

Launch BindScale(const Binding& op) {
  const ScaleRule rule = ScaleRule::Of(op);
  return VisitDType(op.Type("X").dtype, [&](auto zero) {
    using T = decltype(zero);
    return BindAffineOf(op, ConvertNumber<T>(rule.before), ConvertNumber<T>(rule.scale),
                        ConvertNumber<T>(rule.after));
  });
}

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("scale", {BindScale, AllNative});
  kernels.Add("increment", {BindScale, AllNative});
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddScaleCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
