// Defines two ops that compute nothing and have no kernel. They tell the executor and its observers
// about the program's structure.

#include "ops/shape/markers.h"

#include <algorithm>

#include "ops/shape/family.h"

namespace shakedown {
namespace {

void InferTrueLengths(Inference& op) {
  Require(std::ssize(op.IntList("axes")) == op.Count("Lengths"), "it needs a length for each axis");
  for (int i = 0; const int64_t axis : op.IntList("axes")) {
    Require(axis >= 0 && axis < op.Rank("X"), "{} has no axis {}", ToString(op.Type("X")), axis);
    const TensorType& length = op.Type("Lengths", i++);
    Require(IsIndex(length.dtype) && length.elements() == 1, "a length must be one integer, not {}",
            ToString(length));
  }
  op.Set("Out", op.Type("X"));
}

}  // namespace

HostTensor WithoutPadding(const OpView& op, HostTensor padded,
                          const std::function<HostTensor(ValueId)>& read) {
  for (int i = 0; op.Is(Trait::kBoundedShape) && i < op.Count("Lengths"); ++i) {
    const int64_t axis = op.IntList("axes")[i];
    TensorType type = padded.type;
    type.shape[axis] = std::clamp<int64_t>(
        static_cast<int64_t>(read(op.Operand("Lengths", i)).At(0)), 0, type.shape[axis]);
    HostTensor cut(type);
    for (int64_t row = 0, rows = Elements(type.shape, 0, axis); row < rows; ++row) {
      std::copy_n(padded.bytes.begin() + row * (padded.type.bytes() / rows), type.bytes() / rows,
                  cut.bytes.begin() + row * (type.bytes() / rows));
    }
    padded = std::move(cut);
  }
  return padded;
}

void DefineMarkers(OpRegistry& ops) {
  // As in XLA: `X` is padded to a bound along `axes`, and only its first `Lengths` entries are
  // data.
  ops.Add({.name = "set_dimension_size",
           .inputs = {"X", Slot("Lengths").Variadic()},
           .outputs = {"Out"},
           .defaults = {{"axes", Ints{0}}},
           .infer = InferTrueLengths,
           .view = true,
           .traits = {Trait::kBoundedShape}});
  // See IsLoop. `X` is what the loop starts from, and gives only the types.
  ops.Add({.name = "loop_arguments",
           .inputs = {Slot("X").Variadic().ShapeOnly()},
           .outputs = {Slot("Out").Variadic()},
           .infer =
               [](Inference& op) {
                 for (int i = 0; i < op.Count("X"); ++i) op.Set("Out", op.Type("X", i));
               },
           .flops = [](const OpView&) { return 0.0; },
           .traits = {Trait::kLoopArguments}});
}

}  // namespace shakedown
