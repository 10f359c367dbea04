#include <algorithm>

#include "ops/common/broadcast.h"
#include "ops/shape/family.h"
#include "ops/shape/x_shape.h"

namespace shakedown {
namespace {

// An input and an output dimension shard alike when the same number of elements comes before each.
ShardingRule ViewSharding(const OpView& op) {
  const Shape& in = op.Dims("X");
  const Shape& out = op.Dims("Out");
  std::string in_labels(in.size(), '.');
  std::string out_labels(out.size(), '.');
  for (int i = 0; i < std::ssize(in); ++i) {
    for (int j = 0; j < std::ssize(out); ++j) {
      if (in[i] > 1 && out[j] > 1 && Elements(in, 0, i) == Elements(out, 0, j)) {
        in_labels[i] = out_labels[j] = static_cast<char>('a' + i);
      }
    }
  }
  return {.of_slot = {{"X", in_labels}, {"Out", out_labels}}, .linear = true};
}

OpDef View(std::string name, Strings older_names, Attributes defaults,
           Shape (*shape_of)(const OpView&)) {
  return {
      .name = std::move(name),
      .older_names = std::move(older_names),
      .inputs = {"X"},
      .outputs = {"Out", XShapeSlot()},
      .defaults = std::move(defaults),
      .infer =
          [=](Inference& op) {
            op.Set("Out", {op.Type("X").dtype, shape_of(op)}, op.Contents("X"));
            SetXShape(op);
          },
      .gradient =
          [](GradientBuilder& g) { g.Set("X", Reshaped(g.builder(), g.Grad("Out"), g.Dims("X"))); },
      .sharding = ViewSharding,
      .view = true,
      .traits = {Trait::kDataMovement}};
}

// 0 copies a dimension, and -1 takes what is left.
Shape Reshape(const OpView& op) {
  Shape shape = op.IntList("shape");
  for (int i = 0; i < std::ssize(shape); ++i) {
    if (shape[i] != 0) continue;
    Require(i < op.Rank("X"), "shape copies dimension {}, which X does not have", i);
    shape[i] = op.Dims("X")[i];
  }
  if (const auto rest = std::ranges::find(shape, -1); rest != shape.end()) {
    *rest = 1;
    *rest = op.Size("X") / Elements(shape);
  }
  Require(Elements(shape) == op.Size("X"), "{} cannot be reshaped to {}", ToString(op.Dims("X")),
          ToString(op.IntList("shape")));
  return shape;
}

// Listed dimensions that are not 1 stay.
Shape Squeeze(const OpView& op) {
  Shape shape = op.Dims("X");
  if (op.IntList("axes").empty()) std::erase(shape, 1);
  for (const int64_t axis : op.IntList("axes")) {
    int64_t& size = shape[NormalizeAxis(axis, op.Rank("X"))];
    if (size == 1) size = 0;
  }
  std::erase(shape, 0);
  return shape;
}

Shape Unsqueeze(const OpView& op) {
  Shape shape = op.Dims("X");
  for (const int64_t axis : op.IntList("axes")) {
    Require(shape.size() < kMaxRank, "the result's rank is past the limit of {}", kMaxRank);
    shape.insert(shape.begin() + NormalizeAxis(axis, std::ssize(shape) + 1), 1);
  }
  return shape;
}

Shape FlattenRange(const OpView& op) {
  Shape shape = op.Rank("X") == 0 ? Shape{1} : op.Dims("X");
  const int start = NormalizeAxis(op.Int("start_axis"), std::ssize(shape));
  const int stop = NormalizeAxis(op.Int("stop_axis"), std::ssize(shape));
  Require(start <= stop, "start_axis {} is after stop_axis {}", start, stop);
  shape[start] = Elements(shape, start, stop + 1);
  shape.erase(shape.begin() + start + 1, shape.begin() + stop + 1);
  return shape;
}

// Into a matrix, with the dimensions before `axis` as its rows.
Shape FlattenToMatrix(const OpView& op) {
  const int64_t axis = op.Int("axis");
  Require(axis >= 0 && axis <= op.Rank("X"), "axis {} does not fit {}", axis,
          ToString(op.Dims("X")));
  return {Elements(op.Dims("X"), 0, axis), Elements(op.Dims("X"), axis, op.Rank("X"))};
}

}  // namespace

void DefineViews(OpRegistry& ops) {
  // In SSA form nothing writes to a value twice, so a copy need not be made.
  ops.Add(View("assign", {}, {}, [](const OpView& op) { return op.Dims("X"); }));

  OpDef reshape = View("reshape2", {"reshape"}, {{"shape", Ints()}}, Reshape);
  reshape.inputs = {"X", Slot("Shape").Overrides("shape"), Slot("ShapeTensor").Overrides("shape")};
  reshape.shape_attribute = "shape";
  ops.Add(reshape);

  ops.Add(View("squeeze2", {"squeeze"}, {{"axes", Ints()}}, Squeeze));

  OpDef unsqueeze = View("unsqueeze2", {"unsqueeze"}, {{"axes", Ints()}}, Unsqueeze);
  unsqueeze.inputs = {"X", Slot("AxesTensor").Overrides("axes"),
                      Slot("AxesTensorList").Overrides("axes")};
  ops.Add(unsqueeze);

  ops.Add(
      View("flatten_contiguous_range", {}, {{"start_axis", 1}, {"stop_axis", 1}}, FlattenRange));
  ops.Add(View("flatten2", {"flatten"}, {{"axis", 1}}, FlattenToMatrix));
}

}  // namespace shakedown
