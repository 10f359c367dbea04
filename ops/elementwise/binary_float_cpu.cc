#include "ops/elementwise/binary.h"
#include "ops/elementwise/family.h"
#include "runtime/cpu/strided_loop.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/elementwise/binary_float_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

template <typename Function>
void Run(const float* x, int64_t x_step, const float* y, int64_t y_step, float* out, int64_t count,
         Function function) {
  if (y_step == 0) {
    const Vec b = Splat(*y);
    ForVectors(count, [&](auto at) SIMD_LAMBDA { at.Store(function(at.Load(x), b), out); });
  } else if (x_step == 0) {
    const Vec a = Splat(*x);
    ForVectors(count, [&](auto at) SIMD_LAMBDA { at.Store(function(a, at.Load(y)), out); });
  } else {
    ForVectors(count,
               [&](auto at) SIMD_LAMBDA { at.Store(function(at.Load(x), at.Load(y)), out); });
  }
}

template <typename Function>
Kernel FloatKernel(Function function) {
  const auto bind = [=](const Binding& op) -> Launch {
    const auto run = [=, loop = StridedLoop(BinaryShape(op)), x = op.Data("X"), y = op.Data("Y"),
                      out = op.Data("Out")](int64_t begin, int64_t end) {
      loop.ForRunsBetween(begin, end, [&](const StridedLoop::Offsets& at, int64_t count) {
        Run(x + at[1], loop.steps()[1], y + at[2], loop.steps()[2], out + at[0], count, function);
      });
    };
    return Pointwise{op.Size("Out"), 1, run};
  };
  return {bind, [](const OpView& op) { return op.Type("X").dtype == DType::kFloat32; }};
}

void AddKernels(KernelRegistry& kernels) {
  kernels.Add("elementwise_add", FloatKernel([](auto a, auto b) SIMD_LAMBDA { return a + b; }));
  kernels.Add("elementwise_sub", FloatKernel([](auto a, auto b) SIMD_LAMBDA { return a - b; }));
  kernels.Add("elementwise_mul", FloatKernel([](auto a, auto b) SIMD_LAMBDA { return a * b; }));
  kernels.Add("elementwise_div", FloatKernel([](auto a, auto b) SIMD_LAMBDA { return a / b; }));
  kernels.Add("elementwise_max",
              FloatKernel([](auto a, auto b) SIMD_LAMBDA { return MaxOrNaN(a, b); }));
  kernels.Add("elementwise_min",
              FloatKernel([](auto a, auto b) SIMD_LAMBDA { return MinOrNaN(a, b); }));
}

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddFloatArithmeticCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
