#include "ops/attention/family.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/attention/rotary_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

struct Rotation {
  int64_t heads;
  int64_t half;
  // Where a row of the tables has the entries for a head's second half.
  int64_t second;
  bool inverse;

  // `out` may be `x`.
  void Apply(const float* x, const float* cosines, const float* sines, float* out) const {
    const float* const first_sines = sines + (inverse ? second : 0);
    const float* const second_sines = sines + (inverse ? 0 : second);
    const float direction = inverse ? -1 : 1;
    for (int64_t head = 0; head < heads; ++head, x += 2 * half, out += 2 * half) {
      ForVectors(half, [=, *this](auto at) SIMD_LAMBDA {
        const Vec low = at.Load(x);
        const Vec high = at.Load(x + half);
        const Vec sign = Splat(direction);
        at.Store(hn::NegMulAdd(high, at.Load(first_sines) * sign, low * at.Load(cosines)), out);
        at.Store(hn::MulAdd(low, at.Load(second_sines) * sign, high * at.Load(cosines + second)),
                 out + half);
      });
    }
  }
};

Launch BindRotary(const Binding& op) {
  const Shape& shape = op.Dims("X");
  const int64_t table_width = op.Dims("Cos")[1];
  const Rotation rotation{shape[2] - op.Int("fixed_heads"), shape[3] / 2,
                          table_width - shape[3] / 2, op.Bool("inverse")};
  return [=, x = op.Data("X"), cosines = op.Data("Cos"), sines = op.Data("Sin"),
          out = op.Data("Out")] {
    const int64_t each = shape[2] * shape[3];
    const int64_t turned = rotation.heads * shape[3];
    ParallelFor(shape[0] * shape[1], GrainFor(each), [&](int64_t begin, int64_t end) {
      for (int64_t token = begin; token < end; ++token) {
        const int64_t angles = token % shape[1] * table_width;
        const int64_t at = token * each;
        rotation.Apply(x + at, cosines + angles, sines + angles, out + at);
        if (out != x) std::copy(x + at + turned, x + at + each, out + at + turned);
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
