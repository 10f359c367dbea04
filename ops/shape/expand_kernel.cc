#include "ops/broadcast.h"
#include "ops/shape/family.h"

namespace shakedown {
namespace {

Launch BindExpand(const Binding& op) {
  return op.device().BindStridedCopy(
      op.Type("Out"), {op.Data<std::byte>("Out"), StridesOf(op.Dims("Out"))},
      {op.Data<std::byte>("X"), StridesOf(PadShape(op.Dims("X"), op.Rank("Out")))});
}

}  // namespace

void AddExpandKernels(KernelRegistry& kernels) {
  kernels.Add("expand_v2", {BindExpand});
  kernels.Add("expand_as_v2", {BindExpand});
}

}  // namespace shakedown
