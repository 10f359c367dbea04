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

void InferSlice(Inference& op) {
  std::optional<Ints> contents;
  if (const std::optional<Ints>& whole = op.Contents("Input"); whole && op.Rank("Input") == 1) {
    const SliceBox box = SliceBox::Of(op);
    contents.emplace(box.sizes[0]);
    for (int64_t i = 0; i < box.sizes[0]; ++i)
      (*contents)[i] = (*whole)[box.starts[0] + i * box.steps[0]];
  }
  op.Set("Out", SliceType(op), contents);
}

ShardingRule SliceSharding(const OpView& op) {
  std::string whole = Letters(op.Rank("Input"));
  for (const int64_t axis : op.IntList("axes")) whole[NormalizeAxis(axis, op.Rank("Input"))] = '.';
  const std::string part = Decreased(op, whole);
  return {.of_slot = {{"Input", whole}, {"Out", part}, {"Out@GRAD", part}, {"Input@GRAD", whole}},
          .linear = true};
}

void DefineWithGradient(OpRegistry& ops, OpDef def) {
  ops.Add(def);

  def.name += "_grad";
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

}  // namespace

SliceBox SliceBox::Of(const OpView& op) {
  const Ints& axes = op.IntList("axes");
  const Ints& starts = op.IntList("starts");
  const Ints& ends = op.IntList("ends");
  const Ints steps =
      op.attributes().contains("strides") ? op.IntList("strides") : Ints(axes.size(), 1);
  Require(starts.size() == axes.size() && ends.size() == axes.size() && steps.size() == axes.size(),
          "axes, starts, ends and any strides must be equally long");
  const Shape& shape = op.Dims("Input");
  SliceBox box{Ints(shape.size()), shape};
  for (size_t i = 0; i < axes.size(); ++i) {
    const int axis = NormalizeAxis(axes[i], std::ssize(shape));
    const int64_t size = shape[axis];
    const int64_t step = box.steps[axis] = std::clamp(steps[i], -size, size);
    Require(step != 0, "a stride must not be 0");
    const int64_t lowest = step > 0 ? 0 : -1;
    const auto place = [&](int64_t index) {
      return std::clamp(index < 0 ? index + size : index, lowest, lowest + size);
    };
    // Paddle writes x[i] as i:i+1 even where i is -1, and going backwards -1 means no end.
    const bool takes_last = starts[i] == -1 && ends[i] == 0 && step > 0 &&
                            std::ranges::count(op.IntList("decrease_axis"), axes[i]) > 0;
    const int64_t end = takes_last ? size : step < 0 && ends[i] == -1 ? -1 : place(ends[i]);
    box.starts[axis] = place(starts[i]);
    const int64_t length = step > 0 ? end - box.starts[axis] : box.starts[axis] - end;
    box.sizes[axis] = CeilDiv(std::max<int64_t>(length, 0), std::abs(step));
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
      .infer = InferSlice,
      .gradient = UseGradOp,
      .sharding = SliceSharding,
      .traits = {Trait::kDataMovement},
      .executed_cost = ReadsOnlyItsResult};
  DefineWithGradient(ops, def);

  def.name = "strided_slice";
  def.inputs.push_back(Slot("StridesTensorList").Overrides("strides"));
  def.inputs.push_back(Slot("StridesTensor").Overrides("strides"));
  def.defaults["strides"] = Ints();
  DefineWithGradient(ops, def);
}

}  // namespace shakedown
