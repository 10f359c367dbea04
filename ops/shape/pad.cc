
#include "graph/gradient_builder.h"
#include "ops/shape/family.h"

namespace shakedown {
namespace {

void Infer(Inference& op) {
  TensorType type = op.Type("X");
  const Ints& paddings = op.IntList("paddings");
  Require(std::ssize(paddings) == int64_t{2} * type.rank(),
          "paddings must have two numbers a dimension");
  for (size_t i = 0; i < paddings.size(); ++i) {
    Require(paddings[i] >= 0 && paddings[i] <= kMaxElements, "it cannot pad by {}", paddings[i]);
    type.shape[i / 2] += paddings[i];
  }
  op.Set("Out", type);
}

void Gradient(GradientBuilder& g) {
  const Shape shape = g.Dims("X");
  Ints axes;
  Ints starts;
  Ints ends;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    const int64_t before = g.IntList("paddings").at(2 * axis);
    if (before + g.IntList("paddings").at(2 * axis + 1) == 0) continue;
    axes.push_back(axis);
    starts.push_back(before);
    ends.push_back(before + shape[axis]);
  }
  g.Set("X", g.Emit("slice", {{"Input", g.Grad("Out")}},
                    {{"axes", axes}, {"starts", starts}, {"ends", ends}}));
}

Labels LabelsOf(const OpView& op) {
  std::string letters = Letters(op.Rank("X"));
  for (size_t i = 0; i < letters.size(); ++i) {
    if (op.Dims("X")[i] != op.Dims("Out")[i]) letters[i] = '.';
  }
  return {.of_slot = {{"X", letters}, {"Out", letters}}, .linear = true};
}

}  // namespace

// `paddings` has the zeros before and after each dimension.
void DefinePad(OpRegistry& ops) {
  ops.Add({.name = "pad",
           .inputs = {"X"},
           .outputs = {"Out"},
           .defaults = {{"paddings", Ints()}},
           .fixed = {{"pad_value", 0.0}},
           .infer = Infer,
           .gradient = Gradient,
           .labels = LabelsOf});
}

}  // namespace shakedown
