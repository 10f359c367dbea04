#include <numeric>

#include "ops/shape/family.h"
#include "ops/shape/slice.h"

namespace shakedown {
namespace {

Region Inside(const Binding& op, std::string_view slot, const SliceBox& box) {
  const Strides strides = StridesOf(op.Dims(slot));
  const int64_t first =
      std::inner_product(strides.begin(), strides.end(), box.starts.begin(), int64_t{0});
  return {op.Data<std::byte>(slot) + first * SizeOf(op.Type(slot).dtype), strides};
}

Launch BindSlice(const Binding& op) {
  const SliceBox box = SliceBox::Of(op);
  return op.device().BindStridedCopy({op.Type("Out").dtype, box.sizes},
                                     {op.Data<std::byte>("Out"), StridesOf(box.sizes)},
                                     Inside(op, "Input", box));
}

Launch BindSliceGrad(const Binding& op) {
  const SliceBox box = SliceBox::Of(op);
  const TensorType& whole = op.Type("Input@GRAD");
  return InSequence(
      {op.device().BindZero(op.Data<std::byte>("Input@GRAD"), whole.bytes()),
       op.device().BindStridedCopy({whole.dtype, box.sizes}, Inside(op, "Input@GRAD", box),
                                   {op.Data<std::byte>("Out@GRAD"), StridesOf(box.sizes)})});
}

}  // namespace

void AddSliceKernels(KernelRegistry& kernels) {
  kernels.Add("slice", {BindSlice});
  kernels.Add("slice_grad", {BindSliceGrad});
}

}  // namespace shakedown
