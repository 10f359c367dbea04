#include <numeric>

#include "ops/shape/family.h"
#include "ops/shape/pad.h"
#include "ops/shape/slice.h"

namespace shakedown {
namespace {

Region Inside(const Binding& op, std::string_view slot, const SliceBox& box) {
  Strides strides = StridesOf(op.Dims(slot));
  const int64_t first =
      std::inner_product(strides.begin(), strides.end(), box.starts.begin(), int64_t{0});
  for (size_t i = 0; i < strides.size(); ++i) strides[i] *= box.steps[i];
  return {op.Data<std::byte>(slot) + first * SizeOf(op.Type(slot).dtype), strides};
}

Launch BindSlice(const Binding& op) {
  const SliceBox box = SliceBox::Of(op);
  return op.device().BindStridedCopy({op.Type("Out").dtype, box.sizes},
                                     {op.Data<std::byte>("Out"), StridesOf(box.sizes)},
                                     Inside(op, "Input", box));
}

// Copies `part` into a box of `whole`, with zeros around it.
Launch BindSurrounded(const Binding& op, const char* part, const char* whole, const SliceBox& box) {
  const TensorType& type = op.Type(whole);
  return InSequence(
      {op.device().BindZero(op.Data<std::byte>(whole), type.bytes()),
       op.device().BindStridedCopy({type.dtype, box.sizes}, Inside(op, whole, box),
                                   {op.Data<std::byte>(part), StridesOf(box.sizes)})});
}

Launch BindSliceGrad(const Binding& op) {
  return BindSurrounded(op, "Out@GRAD", "Input@GRAD", SliceBox::Of(op));
}

Launch BindPad(const Binding& op) {
  const Padding padding = Padding::Of(op, op.Rank("X"));
  const SliceBox box{{padding.before.begin(), padding.before.begin() + op.Rank("X")}, op.Dims("X")};
  return BindSurrounded(op, "X", "Out", box);
}

}  // namespace

void AddSliceKernels(KernelRegistry& kernels) {
  for (const std::string name : {"slice", "strided_slice"}) {
    kernels.Add(name, {BindSlice});
    kernels.Add(name + "_grad", {BindSliceGrad});
  }
  for (const char* name : {"pad", "pad2d", "pad3d"}) {
    kernels.Add(
        name, {BindPad, [](const OpView& op) { return Padding::Of(op, op.Rank("X")).is_zeros(); }});
  }
}

}  // namespace shakedown
