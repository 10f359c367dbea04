#include "ops/attention/family.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/attention/rotary_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// `out` may be `x`.
void RotateHeads(const float* x, const float* cosines, const float* sines, float direction,
                 int64_t heads, int64_t half, float* out) {
  for (int64_t head = 0; head < heads; ++head, x += 2 * half, out += 2 * half) {
    ForVectors(half, [=](auto at) SIMD_LAMBDA {
      const Vec first = at.Load(x);
      const Vec second = at.Load(x + half);
      const Vec cosine = at.Load(cosines);
      const Vec sine = at.Load(sines) * Splat(direction);
      at.Store(hn::NegMulAdd(second, sine, first * cosine), out);
      at.Store(hn::MulAdd(first, sine, second * cosine), out + half);
    });
  }
}

Launch BindRotary(const Binding& op) {
  return [shape = op.Dims("X"), direction = op.Bool("inverse") ? -1.0F : 1.0F, x = op.Data("X"),
          cosines = op.Data("Cos"), sines = op.Data("Sin"), out = op.Data("Out")] {
    const int64_t half = shape[3] / 2;
    const int64_t each = shape[2] * shape[3];
    ParallelFor(shape[0] * shape[1], GrainFor(each), [&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) {
        const int64_t angles = token % shape[1] * half;
        RotateHeads(x + token * each, cosines + angles, sines + angles, direction, shape[2], half,
                    out + token * each);
      }
    });
  };
}

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("rotary_embedding", {BindRotary, AllFloat32});
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddRotaryCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
