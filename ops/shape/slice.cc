#include "ops/shape/slice.h"

#include <algorithm>

#include "graph/gradient_builder.h"
#include "ops/shape/family.h"

namespace shakedown {
namespace {

// Removes the entries of the dimensions in `decrease_axis`.
template <typename List>
List Decreased(const OpView& op, const List& list) {
  std::vector<bool> dropped(list.size());
  for (const int64_t axis : op.IntList("decrease_axis")) {
    dropped[NormalizeAxis(axis, std::ssize(list))] = true;
  }
  List kept;
  for (size_t i = 0; i < list.size(); ++i) {
    if (!dropped[i]) kept.push_back(list[i]);
  }
  return kept;
}

TensorType SliceType(const OpView& op) {
  const Shape sizes = SliceBox::Of(op).sizes;
  const Shape shape = Decreased(op, sizes);
  Require(Elements(shape) == Elements(sizes), "decrease_axis drops a dimension that is not 1");
  return {op.Type("Input").dtype, shape};
}

void Infer(Inference& op) {
  std::optional<Ints> contents;
  if (const std::optional<Ints>& whole = op.Contents("Input"); whole && op.Rank("Input") == 1) {
    const SliceBox box = SliceBox::Of(op);
    contents.emplace(whole->begin() + box.starts[0], whole->begin() + box.starts[0] + box.sizes[0]);
  }
  op.Set("Out", SliceType(op), contents);
}

Labels LabelsOf(const OpView& op) {
  std::string whole = Letters(op.Rank("Input"));
  for (const int64_t axis : op.IntList("axes")) whole[NormalizeAxis(axis, op.Rank("Input"))] = '.';
  const std::string part = Decreased(op, whole);
  return {.of_slot = {{"Input", whole}, {"Out", part}, {"Out@GRAD", part}, {"Input@GRAD", whole}},
          .linear = true};
}

}  // namespace

SliceBox SliceBox::Of(const OpView& op) {
  const Ints& axes = op.IntList("axes");
  const Ints& starts = op.IntList("starts");
  const Ints& ends = op.IntList("ends");
  Require(starts.size() == axes.size() && ends.size() == axes.size(),
          "axes, starts and ends must be equally long");
  const Shape& shape = op.Dims("Input");
  SliceBox box{Ints(shape.size()), shape};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = NormalizeAxis(axes[i], std::ssize(shape));
    const auto place = [size = shape[axis]](int64_t index) {
      return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size);
    };
    box.starts[axis] = place(starts[i]);
    box.sizes[axis] = std::max<int64_t>(place(ends[i]) - box.starts[axis], 0);
  }
  return box;
}

void DefineSlice(OpRegistry& ops) {
  OpDef def{
      .name = "slice",
      .inputs = {"Input", Slot("StartsTensorList").Overrides("starts"),
                 Slot("StartsTensor").Overrides("starts"), Slot("EndsTensorList").Overrides("ends"),
                 Slot("EndsTensor").Overrides("ends")},
      .outputs = {"Out"},
      .defaults = {{"axes", Ints()},
                   {"starts", Ints()},
                   {"ends", Ints()},
                   {"decrease_axis", Ints()}},
      .infer = Infer,
      .gradient = UseGradOp,
      .labels = LabelsOf};
  ops.Add(def);

  def.name = "slice_grad";
  def.inputs.front() = Slot("Input").ShapeOnly();
  def.inputs.emplace_back("Out@GRAD");
  def.outputs = {"Input@GRAD"};
  def.infer = [](Inference& op) {
    Require(SliceType(op).Holds(op.Type("Out@GRAD")), "Out@GRAD must be {}",
            ToString(SliceType(op)));
    op.Set("Input@GRAD", op.Type("Input"));
  };
  def.gradient = {};
  ops.Add(def);
}

}  // namespace shakedown
