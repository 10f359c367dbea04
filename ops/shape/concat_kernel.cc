#include "ops/common/axis.h"
#include "ops/shape/concat.h"
#include "ops/shape/family.h"

namespace shakedown {
namespace {

// Copies between a whole tensor and its parts along the op's axis.
Launch BindParts(const Binding& op, std::string_view whole, std::string_view parts, bool join) {
  const DType dtype = op.Type(whole).dtype;
  const AroundAxis shape = AroundAxis::Of(op.Dims(whole), op.Int("axis"));
  Region in_global{op.Data<std::byte>(whole), {shape.length * shape.inner, 1}};
  std::vector<Launch> copies;
  for (int i = 0; i < op.Count(parts); ++i) {
    const int64_t width = op.Type(parts, i).elements() / shape.outer;
    const Region part{op.Data<std::byte>(parts, i), {width, 1}};
    copies.push_back(op.device().BindStridedCopy({dtype, {shape.outer, width}},
                                                 join ? in_global : part, join ? part : in_global));
    in_global.data += width * SizeOf(dtype);
  }
  return InSequence(std::move(copies));
}

}  // namespace

void AddConcatKernels(KernelRegistry& kernels) {
  for (const PartSlots& slots : kOpsWithParts) {
    kernels.Add(slots.op, {[slots](const Binding& op) {
                  return BindParts(op, slots.whole, slots.parts, slots.joins);
                }});
  }
}

}  // namespace shakedown
