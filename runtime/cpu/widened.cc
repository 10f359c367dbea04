#include "runtime/cpu/widened.h"

#include <algorithm>
#include <memory>

#include "graph/narrow_float.h"
#include "runtime/cpu/narrow_ranges.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

// An op alone in a program, with fp32 in place of its 16-bit tensors.
struct WideOp {
  explicit WideOp(const OpView& narrow) : op(narrow.op()) {
    const auto widen = [&](const std::vector<Slot>& slots, std::vector<Values>& values, bool out) {
      for (size_t slot = 0; slot < slots.size(); ++slot) {
        for (ValueId& value : values[slot]) {
          Value& wide = program.values.emplace_back(narrow.program().values[value]);
          const DType stored = std::exchange(wide.type.dtype, WideType(wide.type.dtype));
          const bool converts = IsNarrowFloat(stored) && !slots[slot].shape_only;
          tensors.push_back({value, stored, out, converts ? bytes : -1});
          if (converts) bytes += RoundUp(wide.type.bytes(), kArenaAlignment);
          value = static_cast<ValueId>(tensors.size()) - 1;
        }
      }
    };
    widen(op.def->inputs, op.inputs, false);
    widen(op.def->outputs, op.outputs, true);
  }

  OpView view() const { return {program, op}; }

  struct Tensor {
    ValueId original;
    DType stored;
    bool is_output;
    // Of its fp32 copy in the workspace; -1 if it needs none.
    int64_t offset;
  };

  Program program;
  Op op;
  // By the values of `program`.
  std::vector<Tensor> tensors;
  int64_t bytes = 0;
};

Launch BindConversion(DType dtype, uint16_t* narrow, float* wide, int64_t size, bool narrows) {
  return [=] {
    ParallelFor(size, kParallelGrain, [=](int64_t begin, int64_t end) {
      narrows ? NarrowRange(dtype, wide + begin, narrow + begin, end - begin)
              : WidenRange(dtype, narrow + begin, wide + begin, end - begin);
    });
  };
}

Launch BindWidened(const Binding& narrow, const KernelRegistry& kernels) {
  const WideOp wide(narrow);
  Binding::Environment environment = narrow.environment();
  std::vector<std::byte*> addresses;
  std::vector<Launch> before;
  std::vector<Launch> after;
  for (const WideOp::Tensor& tensor : wide.tensors) {
    std::byte* const stored = environment.addresses[tensor.original];
    addresses.push_back(tensor.offset < 0 ? stored : environment.workspace + tensor.offset);
    if (tensor.offset < 0) continue;
    (tensor.is_output ? after : before)
        .push_back(BindConversion(tensor.stored, reinterpret_cast<uint16_t*>(stored),
                                  reinterpret_cast<float*>(addresses.back()),
                                  narrow.program().type(tensor.original).elements(),
                                  tensor.is_output));
  }
  environment.addresses = addresses;
  environment.workspace += wide.bytes;
  before.push_back(kernels.Choose(wide.view()).bind({wide.view(), environment}));
  before.insert(before.end(), after.begin(), after.end());
  return InSequence(std::move(before));
}

bool ConvertsFloats(const OpView& op) {
  const DType from = op.Type("X").dtype;
  const DType to = op.Type("Out").dtype;
  return from != to && WideType(from) == DType::kFloat32 && WideType(to) == DType::kFloat32 &&
         IsNarrowFloat(from) != IsNarrowFloat(to);
}

Launch BindCast(const Binding& op) {
  const bool narrows = IsNarrowFloat(op.Type("Out").dtype);
  const char* const narrow = narrows ? "Out" : "X";
  return BindConversion(op.Type(narrow).dtype, op.Data<uint16_t>(narrow),
                        op.Data(narrows ? "X" : "Out"), op.Size("X"), narrows);
}

}  // namespace

void AddWidenedKernels(KernelRegistry& kernels) {
  const auto fp32 = std::make_shared<const KernelRegistry>(kernels);
  const Kernel widened{.bind = [=](const Binding& op) { return BindWidened(op, *fp32); },
                       .supports =
                           [=](const OpView& op) {
                             const WideOp wide(op);
                             return !AllNative(op) && fp32->Find(wide.view()) != nullptr;
                           },
                       .workspace =
                           [=](const OpView& op) {
                             const WideOp wide(op);
                             const Kernel& kernel = fp32->Choose(wide.view());
                             return wide.bytes +
                                    (kernel.workspace ? kernel.workspace(wide.view()) : 0);
                           }};
  kernels.Add("cast", {BindCast, ConvertsFloats});
  for (const std::string& op : fp32->ops()) kernels.Add(op, widened);
}

}  // namespace shakedown
