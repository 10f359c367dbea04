#include <memory>

#include "ops/constant/constant.h"
#include "ops/constant/family.h"

namespace shakedown {
namespace {

Launch BindConstant(const Binding& op) {
  const DType dtype = op.Type("Out").dtype;
  const auto elements = std::make_shared<HostTensor>(ConstantElements(op, dtype));
  const Launch copy =
      op.device().BindStridedCopy({dtype, {op.Size("Out")}}, {op.Data<std::byte>("Out"), {1}},
                                  {elements->bytes.data(), StridesOf(elements->type.shape)});
  // The launch owns the elements that the copy points to.
  return [elements, copy] { copy(); };
}

}  // namespace

void AddConstantsCpu(KernelRegistry& kernels) {
  for (const char* name : {"fill_constant", "fill_any_like", "fill_constant_batch_size_like",
                           "assign_value", "range", "shape", "size"}) {
    kernels.Add(name, {BindConstant});
  }
}

}  // namespace shakedown
