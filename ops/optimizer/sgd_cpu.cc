#include "ops/optimizer/family.h"
#include "ops/optimizer/optimizer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/optimizer/sgd_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

Launch BindSgd(const Binding& op) {
  return CompleteUpdate(
      op, [size = op.Size("Param"), rate = op.Data("LearningRate"), grad = op.Data("Grad"),
           param = op.Data("Param"), out = op.Data("ParamOut")] {
        ParallelVectors(size, 1, [=, step = *rate](auto at) SIMD_LAMBDA {
          at.Store(hn::NegMulAdd(Splat(step), at.Load(grad), at.Load(param)), out);
        });
      });
}

Launch BindMomentum(const Binding& op) {
  const bool decays = !op.String("regularization_method").empty();
  return CompleteUpdate(
      op,
      [size = op.Size("Param"), rate = op.Data("LearningRate"), mu = op.Float("mu"),
       decay = decays ? op.Float("regularization_coeff") : 0, nesterov = op.Bool("use_nesterov"),
       grad = op.Data("Grad"), param = op.Data("Param"), param_out = op.Data("ParamOut"),
       velocity = op.Data("Velocity"), velocity_out = op.Data("VelocityOut")] {
        ParallelVectors(size, 2, [=, step = *rate](auto at) SIMD_LAMBDA {
          const Vec weight = at.Load(param);
          const Vec g = hn::MulAdd(Splat(decay), weight, at.Load(grad));
          const Vec v = hn::MulAdd(Splat(mu), at.Load(velocity), g);
          at.Store(v, velocity_out);
          at.Store(hn::NegMulAdd(Splat(step), nesterov ? hn::MulAdd(Splat(mu), v, g) : v, weight),
                   param_out);
        });
      });
}

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("sgd", {BindSgd, UpdatesInFp32});
  kernels.Add("momentum", {BindMomentum, UpdatesInFp32});
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddSgdCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
