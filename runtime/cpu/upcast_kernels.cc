#include "runtime/cpu/upcast_kernels.h"

#include <algorithm>
#include <memory>

#include "graph/half_float.h"
#include "runtime/cpu/half_conversions.h"
#include "runtime/parallel.h"

namespace shakedown {
namespace {

// An op alone in a program, with fp32 in place of its half-precision tensors.
struct Fp32Op {
  explicit Fp32Op(const OpView& half) : op(half.op()) {
    const auto upcast = [&](const std::vector<Slot>& slots, std::vector<Values>& values, bool out) {
      for (size_t slot = 0; slot < slots.size(); ++slot) {
        for (ValueId& value : values[slot]) {
          Value& fp32 = program.values.emplace_back(half.program().values[value]);
          const DType stored = std::exchange(fp32.type.dtype, AccumulationType(fp32.type.dtype));
          const bool converts = IsHalfPrecision(stored) && !slots[slot].shape_only;
          tensors.push_back({value, stored, out, converts ? bytes : -1});
          if (converts) bytes += RoundUp(fp32.type.bytes(), kArenaAlignment);
          value = static_cast<ValueId>(tensors.size()) - 1;
        }
      }
    };
    upcast(op.def->inputs, op.inputs, false);
    upcast(op.def->outputs, op.outputs, true);
  }

  OpView view() const { return {program, op}; }

  struct Tensor {
    ValueId original;
    DType stored;
    bool is_output;
    // The offset of its fp32 copy in the workspace; -1 if it needs none.
    int64_t offset;
  };

  Program program;
  Op op;
  // By the values of `program`.
  std::vector<Tensor> tensors;
  int64_t bytes = 0;
};

Launch BindUpcast(const Binding& half, const Fp32Op& fp32, const Kernel& kernel) {
  Binding::Environment environment = half.environment();
  std::vector<std::byte*> addresses;
  std::vector<Launch> before;
  std::vector<Launch> after;
  for (const Fp32Op::Tensor& tensor : fp32.tensors) {
    std::byte* const stored = environment.addresses[tensor.original];
    addresses.push_back(tensor.offset < 0 ? stored : environment.workspace + tensor.offset);
    if (tensor.offset < 0) continue;
    (tensor.is_output ? after : before)
        .push_back(BindConversion(tensor.stored, reinterpret_cast<uint16_t*>(stored),
                                  reinterpret_cast<float*>(addresses.back()),
                                  half.program().type(tensor.original).elements(),
                                  tensor.is_output));
  }
  environment.addresses = addresses;
  environment.workspace += fp32.bytes;
  before.push_back(kernel.bind({fp32.view(), environment}));
  before.insert(before.end(), after.begin(), after.end());
  return InSequence(std::move(before));
}

bool ConvertsFloats(const OpView& op) {
  const DType from = op.Type("X").dtype;
  const DType to = op.Type("Out").dtype;
  return from != to && AccumulationType(from) == DType::kFloat32 &&
         AccumulationType(to) == DType::kFloat32 && IsHalfPrecision(from) != IsHalfPrecision(to);
}

Launch BindCast(const Binding& op) {
  const bool downcasts = IsHalfPrecision(op.Type("Out").dtype);
  const char* const half = downcasts ? "Out" : "X";
  return BindConversion(op.Type(half).dtype, op.Data<uint16_t>(half),
                        op.Data(downcasts ? "X" : "Out"), op.Size("X"), downcasts);
}

}  // namespace

Launch BindConversion(DType dtype, uint16_t* half, float* fp32, int64_t size, bool downcasts) {
  return [=] {
    ParallelFor(size, kParallelGrain, [=](int64_t begin, int64_t end) {
      downcasts ? DowncastRange(dtype, fp32 + begin, half + begin, end - begin)
                : UpcastRange(dtype, half + begin, fp32 + begin, end - begin);
    });
  };
}

Kernel Upcasting(const Kernel& fp32, std::function<bool(const OpView&)> supports) {
  return {[=](const Binding& op) { return BindUpcast(op, Fp32Op(op), fp32); }, std::move(supports),
          [=](const OpView& op) {
            const Fp32Op in_fp32(op);
            return in_fp32.bytes + fp32.workspace(in_fp32.view());
          }};
}

void AddUpcastKernels(KernelRegistry& kernels) {
  const auto fp32 = std::make_shared<const KernelRegistry>(kernels);
  const Kernel upcast{.bind =
                          [=](const Binding& op) {
                            const Fp32Op in_fp32(op);
                            return BindUpcast(op, in_fp32, fp32->Choose(in_fp32.view()));
                          },
                      .supports =
                          [=](const OpView& op) {
                            const Fp32Op in_fp32(op);
                            return !AllNative(op) && fp32->Find(in_fp32.view()) != nullptr;
                          },
                      .workspace =
                          [=](const OpView& op) {
                            const Fp32Op in_fp32(op);
                            const Kernel& kernel = fp32->Choose(in_fp32.view());
                            return in_fp32.bytes +
                                   (kernel.workspace ? kernel.workspace(in_fp32.view()) : 0);
                          }};
  kernels.Add("cast", {BindCast, ConvertsFloats});
  for (const std::string& op : fp32->ops()) kernels.Add(op, upcast);
}

}  // namespace shakedown
