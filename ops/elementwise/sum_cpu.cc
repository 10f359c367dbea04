#include "ops/elementwise/family.h"

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "ops/elementwise/sum_cpu.cc"
#include <hwy/foreach_target.h>

#include "runtime/cpu/simd-inl.h"

HWY_BEFORE_NAMESPACE();
namespace shakedown::HWY_NAMESPACE {
namespace {

// Reads a position of every input before it writes there, since Out may be any of them.
Launch BindSum(const Binding& op) {
  std::vector<const float*> all(op.Count("X"));
  for (int i = 0; i < op.Count("X"); ++i) all[i] = op.Data("X", i);
  const auto run = [all, out = op.Data("Out")](int64_t begin, int64_t end) HWY_ATTR {
    ForVectorsBetween(begin, end, [out, terms = std::span(all)](auto at) SIMD_LAMBDA {
      Vec total = at.Load(terms[0]);
      for (size_t i = 1; i < terms.size(); ++i) total = total + at.Load(terms[i]);
      at.Store(total, out);
    });
  };
  return Pointwise{op.Size("Out"), std::ssize(all), run};
}

void AddKernels(KernelRegistry& kernels) { kernels.Add("sum", {BindSum, AllFloat32}); }

}  // namespace
}  // namespace shakedown::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace shakedown {

HWY_EXPORT(AddKernels);
void AddSumCpu(KernelRegistry& kernels) { HWY_DYNAMIC_DISPATCH(AddKernels)(kernels); }

}  // namespace shakedown
#endif
