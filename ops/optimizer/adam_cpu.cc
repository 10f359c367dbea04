#include <cmath>

#include "ops/optimizer/family.h"
#include "ops/optimizer/optimizer.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/optimizer/adam_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// A tensor that the op updates. The two are the same bytes unless the old value is still needed.
struct Updated {
  Updated(const Binding& op, const std::string& slot)
      : in(op.Data(slot)), out(op.Data(slot + "Out")) {}

  const float* in;
  float* out;
};

// One pass over the parameter, its gradient and both moments.
Launch BindAdam(const Binding& op) {
  const bool decays = op.def().name == "adamw" && op.Bool("with_decay");
  const float decay = decays ? op.Float("coeff") : 0;
  return CompleteUpdate(op, [=, size = op.Size("Param"), rate = op.Data("LearningRate"),
                             grad = op.Data("Grad"), beta1 = op.Float("beta1"),
                             beta2 = op.Float("beta2"), epsilon = op.Float("epsilon"),
                             param = Updated(op, "Param"), first = Updated(op, "Moment1"),
                             second = Updated(op, "Moment2"), power1 = Updated(op, "Beta1Pow"),
                             power2 = Updated(op, "Beta2Pow")] {
    const float root = std::sqrt(1 - *power2.in);
    const float step = *rate * root / (1 - *power1.in);
    const float kept = 1 - *rate * decay;
    ParallelVectors(size, 4, [=](auto at) SIMD_LAMBDA {
      const Vec g = at.Load(grad);
      const Vec m = hn::MulAdd(Splat(beta1), at.Load(first.in), Splat(1 - beta1) * g);
      const Vec v = hn::MulAdd(Splat(beta2), at.Load(second.in), Splat(1 - beta2) * g * g);
      const Vec direction = m / (hn::Sqrt(v) + Splat(epsilon * root));
      at.Store(hn::NegMulAdd(Splat(step), direction, at.Load(param.in) * Splat(kept)), param.out);
      at.Store(m, first.out);
      at.Store(v, second.out);
    });
    *power1.out = *power1.in * beta1;
    *power2.out = *power2.in * beta2;
  });
}

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("adam", {BindAdam, UpdatesInFp32});
  kernels.Add("adamw", {BindAdam, UpdatesInFp32});
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddAdamCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
