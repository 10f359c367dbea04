#include "ops/common/axis.h"
#include "ops/shape/concat.h"
#include "ops/shape/family.h"

namespace shakedown {
namespace {

Launch BindParts(const Binding& op, const PartSlots& slots) {
  std::vector<Launch> copies;
  for (int i = 0; const PartPlace& place : PlacesOfParts(op, slots)) {
    const DType dtype = op.Type(slots.parts, i).dtype;
    const int64_t width = place.width / SizeOf(dtype);
    const Region whole{op.Data<std::byte>(slots.whole, place.whole) + place.offset,
                       {place.stride / SizeOf(dtype), 1}};
    const Region part{op.Data<std::byte>(slots.parts, i++), {width, 1}};
    copies.push_back(op.device().BindStridedCopy(
        {dtype, {place.rows, width}}, slots.joins ? whole : part, slots.joins ? part : whole));
  }
  return InSequence(std::move(copies));
}

}  // namespace

void AddConcatKernels(KernelRegistry& kernels) {
  for (const PartSlots& slots : kOpsWithParts) {
    kernels.Add(slots.op, {[slots](const Binding& op) { return BindParts(op, slots); }});
  }
}

}  // namespace shakedown
