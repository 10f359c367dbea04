#include "ops/random/dropout.h"
#include "ops/random/family.h"
#include "ops/random/stream.h"
#include "runtime/cpu/random_fill.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/random/dropout_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// Dropped elements are multiplied by zero, not replaced, so that a NaN is never hidden.
void ApplyMask(const float* in, const uint8_t* mask, float factor, float* out, int64_t count) {
#pragma omp simd
  for (int64_t i = 0; i < count; ++i) out[i] = in[i] * (static_cast<float>(mask[i]) * factor);
}

Launch BindDropout(const Binding& op) {
  const RandomStream stream(op, op.Bool("fix_seed") ? op.Int("seed") : 0);
  return [=, rule = DropoutRule::Of(op), x = op.Data("X"), out = op.Data("Out"),
          mask = op.Data<uint8_t>("Mask"), size = op.Size("X")] {
    ParallelFor(size, GrainFor(4), [&](int64_t begin, int64_t end) {
      const RandomKey key = stream.Key();
      const float chance = rule.chance;
      std::array<float, 1024> draws{};
      for (int64_t at = begin, count = 0; at < end; at += count) {
        count = std::min({std::ssize(draws), end - at, stream.run() - at % stream.run()});
        if (chance > 0) FillUniform(key, stream.Global(at), 0, 1, std::span(draws).first(count));
        uint8_t* const kept = mask + at;
#pragma omp simd
        for (int64_t i = 0; i < count; ++i) kept[i] = draws[i] >= chance ? 1 : 0;
        ApplyMask(x + at, kept, rule.factor, out + at, count);
      }
    });
  };
}

Launch BindDropoutGrad(const Binding& op) {
  return [factor = DropoutRule::Of(op).factor, upstream = op.Data("Out@GRAD"),
          mask = op.Data<uint8_t>("Mask"), out = op.Data("X@GRAD"), size = op.Size("Mask")] {
    ParallelFor(size, kParallelGrain, [&](int64_t begin, int64_t end) {
      ApplyMask(upstream + begin, mask + begin, factor, out + begin, end - begin);
    });
  };
}

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("dropout", {BindDropout, AllFloat32});
  kernels.Add("dropout_grad", {BindDropoutGrad, AllFloat32});
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddDropoutCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
