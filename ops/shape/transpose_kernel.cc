#include "ops/shape/family.h"
#include "ops/shape/transpose.h"

namespace shakedown {
namespace {

Launch BindTranspose(const Binding& op) {
  return op.device().BindStridedCopy(
      op.Type("Out"), {op.Data<std::byte>("Out"), StridesOf(op.Dims("Out"))},
      {op.Data<std::byte>("X"), Permuted(StridesOf(op.Dims("X")), Permutation(op))});
}

}  // namespace

void AddTransposeKernels(KernelRegistry& kernels) { kernels.Add("transpose2", {BindTranspose}); }

}  // namespace shakedown
