#include "ops/softmax/family.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/softmax/softmax_cpu.cc"
#include <hwy/foreach_target.h>

#include "ops/softmax/softmax_cpu-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

Launch BindSoftmax(const Binding& op) {
  return [shape = AroundAxis::Of(op.Dims("X"), op.Int("axis")), x = op.Data("X"),
          out = op.Data("Out")] {
    ForLines(shape, [&](auto line) SIMD_LAMBDA { SoftmaxOfLine(line, x, out); });
  };
}

Launch BindSoftmaxGrad(const Binding& op) {
  return [shape = AroundAxis::Of(op.Dims("Out"), op.Int("axis")), out = op.Data("Out"),
          upstream = op.Data("Out@GRAD"), dx = op.Data("X@GRAD")] {
    ForLines(shape, [&](auto line) SIMD_LAMBDA {
      const Vec expected =
          line.Sum([=](auto at) SIMD_LAMBDA { return at.Load(out) * at.Load(upstream); });
      line.Each([=](auto at)
                    SIMD_LAMBDA { at.Store(at.Load(out) * (at.Load(upstream) - expected), dx); });
    });
  };
}

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("softmax", {BindSoftmax, AllFloat32});
  kernels.Add("softmax_grad", {BindSoftmaxGrad, AllFloat32});
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddSoftmaxCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
