#include "ops/elementwise/activation.h"
#include "ops/elementwise/family.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/elementwise/activation_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/math-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// What activation_functions-inl.h needs of a device.
#define ACTIVATION_FUNCTION HWY_INLINE
using hn::Abs;
using hn::CopySign;
using hn::MulAdd;
using hn::Sqrt;
using Comparison = hn::Mask<Floats>;
HWY_INLINE Comparison IsLess(Vec a, Vec b) { return hn::Lt(a, b); }
HWY_INLINE Comparison IsAtMost(Vec a, Vec b) { return hn::Le(a, b); }
HWY_INLINE Comparison IsEqual(Vec a, Vec b) { return hn::Eq(a, b); }
HWY_INLINE Vec Where(Comparison holds, Vec yes, Vec no) { return hn::IfThenElse(holds, yes, no); }
HWY_INLINE Vec Rsqrt(Vec x) { return Splat(1) / hn::Sqrt(x); }

#include "ops/elementwise/activation_functions-inl.h"

template <typename Function>
Launch BindValue(const Binding& op) {
  return PointwiseVectors(
      op.Size("X"), Function::kCost,
      [function = FunctionOf<Function>(op), x = op.Data("X"), out = op.Data("Out")](auto at)
          SIMD_LAMBDA { at.Store(function.Value(at.Load(x)), out); });
}

template <typename Function>
Launch BindGradient(const Binding& op) {
  return PointwiseVectors(
      op.Size("X@GRAD"), Function::kCost,
      [function = FunctionOf<Function>(op), saved = op.Data(op.def().inputs.front().name),
       upstream = op.Data("Out@GRAD"), out = op.Data("X@GRAD")](auto at)
          SIMD_LAMBDA { at.Store(at.Load(upstream) * function.Derivative(at.Load(saved)), out); });
}

void AddKernels(KernelRegistry& kernels) {
  ForEachActivation(
      [&]<typename Function>(const std::string& name, Function, ActivationFilter applies) {
        const auto supports = [applies](const OpView& op) { return AllFloat32(op) && applies(op); };
        kernels.Add(name, {BindValue<Function>, supports});
        kernels.Add(name + "_grad", {BindGradient<Function>, supports});
      });
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddActivationsCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
