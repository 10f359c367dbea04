#include "ops/matmul/cuda/aligned_operands.h"

namespace shakedown::cuda {

namespace {

// One of a matmul's tensors, as a stack of matrices.
struct Stack {
  const char* slot;
  TensorType own;
  TensorType padded;

  int64_t room() const { return own == padded ? 0 : RoundUp(padded.bytes(), kArenaAlignment); }
};

// X, Y, the bias and Out.
std::array<Stack, 4> StacksOfOperands(const OpView& op) {
  const MatmulShape own = MatmulShape::Of(op);
  const MatmulShape padded = own.AlignedFor(op.Type("X").dtype);
  const auto stack = [&](const char* slot, const Shape& from, const Shape& to) {
    const DType dtype = op.Type(op.Has(slot) ? slot : "X").dtype;
    const auto three = [&](const Shape& dims) {
      return TensorType{dtype,
                        {Elements(dims, 0, std::ssize(dims) - 2), dims.end()[-2], dims.back()}};
    };
    return Stack{slot, three(from), three(op.Has(slot) ? to : from)};
  };
  const int64_t count = Elements(own.batch);
  return {stack("X", own.x, padded.x), stack("Y", own.y, padded.y),
          stack("Bias", {1, own.n}, {1, padded.n}),
          stack("Out", {count, own.m, own.n}, {count, padded.m, padded.n})};
}

}  // namespace

int64_t AlignedOperands::BytesOf(const OpView& op) {
  int64_t bytes = 0;
  for (const Stack& stack : StacksOfOperands(op)) bytes += stack.room();
  return bytes;
}

AlignedOperands::AlignedOperands(const Binding& op, std::byte* room)
    : shape(MatmulShape::Of(op).AlignedFor(op.Type("X").dtype)) {
  Device& device = op.device();
  if (BytesOf(op) > 0) before.push_back(device.BindZero(room, BytesOf(op)));
  const auto place = [&](const Stack& stack) {
    return stack.room() == 0 ? op.Data<std::byte>(stack.slot)
                             : std::exchange(room, room + stack.room());
  };
  const auto copy = [&](const Stack& stack, const char* slot, std::byte* staged) {
    if (stack.room() == 0 || !op.Has(slot)) return op.Data<std::byte>(slot);
    const Region own{op.Data<std::byte>(slot), StridesOf(stack.own.shape)};
    const Region padded{staged, StridesOf(stack.padded.shape)};
    if (slot == std::string_view("Out")) {
      after.push_back(device.BindStridedCopy(stack.own, own, padded));
    } else {
      before.push_back(device.BindStridedCopy(stack.own, padded, own));
    }
    return staged;
  };
  const auto [left, right, added, result] = StacksOfOperands(op);
  x = copy(left, "X", place(left));
  y = copy(right, "Y", place(right));
  bias = copy(added, "Bias", place(added));
  out = copy(result, "Out", place(result));
  addend = copy(result, "Addend", out);
}

}  // namespace shakedown::cuda
