#include "ops/common/broadcast.h"
#include "ops/shape/family.h"
#include "ops/shape/tile.h"

namespace shakedown {
namespace {

Launch BindExpand(const Binding& op) {
  return op.device().BindStridedCopy(
      op.Type("Out"), {op.Data<std::byte>("Out"), StridesOf(op.Dims("Out"))},
      {op.Data<std::byte>("X"), StridesOf(PadShape(op.Dims("X"), op.Rank("Out")))});
}

Launch BindTile(const Binding& op) {
  const Tiling tiling = Tiling::Of(op, op.Dims("X"));
  return op.device().BindStridedCopy({op.Type("X").dtype, tiling.to},
                                     {op.Data<std::byte>("Out"), StridesOf(tiling.to)},
                                     {op.Data<std::byte>("X"), StridesOf(tiling.from)});
}

}  // namespace

void AddExpandKernels(KernelRegistry& kernels) {
  kernels.Add("expand_v2", {BindExpand});
  kernels.Add("expand_as_v2", {BindExpand});
  kernels.Add("tile", {BindTile});
  kernels.Add("expand", {BindTile});
}

}  // namespace shakedown
