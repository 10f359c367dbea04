#include "ops/shape/pad.h"

#include <algorithm>
#include <map>

#include "graph/gradient_builder.h"
#include "ops/index/gather.h"
#include "ops/shape/family.h"

namespace shakedown {
namespace {

void InferPad(Inference& op) {
  TensorType type = op.Type("X");
  const Padding padding = Padding::Of(op, type.rank());
  for (int dim = 0; dim < type.rank(); ++dim) {
    const int64_t most = std::max(padding.before[dim], padding.after[dim]);
    Require(padding.mode != Padding::Mode::kReflect || most < type.shape[dim],
            "a dimension of {} is too short to reflect {} places", type.shape[dim], most);
    type.shape[dim] += padding.before[dim] + padding.after[dim];
  }
  op.Set("Out", type);
}

// Places that were copied from X add their gradients to it, a dimension at a time.
ValueId FoldedBack(GradientBuilder& g, const Padding& padding, const Shape& shape) {
  ValueId sums = g.Grad("Out");
  for (int dim = 0; dim < std::ssize(shape); ++dim) {
    Shape target = g.builder().TypeOf(sums).shape;
    const int64_t padded = std::exchange(target.at(dim), shape[dim]);
    if (padded == shape[dim]) continue;
    // The list is part of the program, which no memory limit covers.
    constexpr int64_t kLongest = 1 << 22;
    if (padded > kLongest) {
      Fail(ErrorType::kUnimplemented, "a padded size of {} is past this gradient's limit of {}",
           padded, kLongest);
    }
    Ints sources(padded);
    for (int64_t i = 0; i < std::ssize(sources); ++i)
      sources[i] = padding.Source(dim, i, shape[dim]);
    const ValueId ids = g.Emit("assign_value", {},
                               {{"shape", Ints{std::ssize(sources)}},
                                {"dtype", Code(DType::kInt64)},
                                {"int64_values", sources}});
    sums = AddedBack(g.builder(), sums, ids, target, dim);
  }
  return sums;
}

void PadGradient(GradientBuilder& g) {
  // Paddle does not give pad_grad its X.
  Shape shape = g.builder().TypeOf(g.Grad("Out")).shape;
  const Padding padding = Padding::Of(g, static_cast<int>(shape.size()));
  for (size_t dim = 0; dim < shape.size(); ++dim) {
    shape[dim] -= padding.before[dim] + padding.after[dim];
    Require(shape[dim] > 0, "Out@GRAD is smaller than the paddings");
  }
  if (padding.mode != Padding::Mode::kConstant) return g.Set("X", FoldedBack(g, padding, shape));
  Ints axes;
  Ints starts;
  Ints ends;
  for (int64_t axis = 0; axis < std::ssize(shape); ++axis) {
    if (padding.before[axis] + padding.after[axis] == 0) continue;
    axes.push_back(axis);
    starts.push_back(padding.before[axis]);
    ends.push_back(padding.before[axis] + shape[axis]);
  }
  g.Set("X", g.Emit("slice", {{"Input", g.Grad("Out")}},
                    {{"axes", axes}, {"starts", starts}, {"ends", ends}}));
}

ShardingRule PadSharding(const OpView& op) {
  std::string letters = Letters(op.Rank("X"));
  for (size_t i = 0; i < letters.size(); ++i) {
    if (op.Dims("X")[i] != op.Dims("Out")[i]) letters[i] = '.';
  }
  return {.of_slot = {{"X", letters}, {"Out", letters}},
          .linear = Padding::Of(op, op.Rank("X")).value == 0};
}

// The dimensions that the pairs in `paddings` are for. pad3d starts at the innermost.
std::vector<int> PaddedDimensions(const AttributeView& op, int rank) {
  if (!op.attributes().contains("data_format")) {
    std::vector<int> all(rank);
    for (int dim = 0; dim < rank; ++dim) all[dim] = dim;
    return all;
  }
  using Formats = std::map<std::string, std::vector<int>>;
  const Formats formats = op.attributes().contains("pad_value")
                              ? Formats{{"NCHW", {2, 3}}, {"NHWC", {1, 2}}}
                              : Formats{{"NCDHW", {4, 3, 2}}, {"NDHWC", {3, 2, 1}}};
  const std::string& format = op.String("data_format");
  Require(formats.contains(format), "there is no data_format '{}'", format);
  Require(rank == std::ssize(format), "X must have rank {}, not {}", format.size(), rank);
  return formats.at(format);
}

}  // namespace

Padding Padding::Of(const AttributeView& op, int rank) {
  Padding padding{.value = op.Real(op.attributes().contains("value") ? "value" : "pad_value")};
  if (op.attributes().contains("mode")) {
    const std::map<std::string, Mode> modes = {{"constant", Mode::kConstant},
                                               {"reflect", Mode::kReflect},
                                               {"edge", Mode::kEdge},
                                               {"replicate", Mode::kEdge},
                                               {"circular", Mode::kCircular}};
    Require(modes.contains(op.String("mode")), "there is no mode '{}'", op.String("mode"));
    padding.mode = modes.at(op.String("mode"));
  }
  const std::vector<int> dims = PaddedDimensions(op, rank);
  const Ints& paddings = op.IntList("paddings");
  Require(paddings.size() == 2 * dims.size(), "paddings must have {} numbers", 2 * dims.size());
  for (size_t i = 0; i < paddings.size(); ++i) {
    Require(paddings[i] >= 0 && paddings[i] <= kMaxElements, "it cannot pad by {}", paddings[i]);
    (i % 2 == 0 ? padding.before : padding.after)[dims[i / 2]] = paddings[i];
  }
  return padding;
}

void DefinePad(OpRegistry& ops) {
  OpDef def{.name = "pad",
            .inputs = {"X"},
            .outputs = {"Out"},
            .defaults = {{"paddings", Ints()}, {"pad_value", 0.0}},
            .infer = InferPad,
            .gradient = PadGradient,
            .sharding = PadSharding,
            .traits = {Trait::kDataMovement}};
  ops.Add(def);

  def.name = "pad2d";
  def.inputs.push_back(Slot("Paddings").Overrides("paddings"));
  def.defaults.insert({{"mode", "constant"}, {"data_format", "NCHW"}});
  ops.Add(def);

  def.name = "pad3d";
  def.defaults = {
      {"paddings", Ints()}, {"value", 0.0}, {"mode", "constant"}, {"data_format", "NCDHW"}};
  ops.Add(def);
}

}  // namespace shakedown
