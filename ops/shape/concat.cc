#include <algorithm>

#include "ops/broadcast.h"
#include "ops/shape/family.h"

namespace shakedown {
namespace {

// The known elements of all the inputs, if they are lists or scalars.
std::optional<Ints> JoinedContents(const Inference& op) {
  Ints all;
  for (int i = 0; i < op.Count("X"); ++i) {
    const std::optional<Ints>& part = op.Contents("X", i);
    if (!part || op.Type("X", i).rank() > 1) return std::nullopt;
    all.insert(all.end(), part->begin(), part->end());
  }
  return all;
}

void InferConcat(Inference& op) {
  TensorType type = op.Type("X");
  const int axis = NormalizeAxis(op.Int("axis"), type.rank());
  for (int i = 1; i < op.Count("X"); ++i) {
    TensorType part = op.Type("X", i);
    const int64_t size =
        part.rank() == type.rank() ? std::exchange(part.shape[axis], type.shape[axis]) : 0;
    Require(part == type, "it cannot join {} to {} along axis {}", ToString(op.Type("X", i)),
            ToString(op.Type("X")), axis);
    type.shape[axis] += size;
    type.elements();
  }
  op.Set("Out", type, JoinedContents(op));
}

void InferStack(Inference& op) {
  TensorType type = op.Type("X");
  for (int i = 1; i < op.Count("X"); ++i) {
    Require(op.Type("X", i) == type, "it cannot stack {} on {}", ToString(op.Type("X", i)),
            ToString(type));
  }
  const int axis = NormalizeAxis(op.Int("axis"), type.rank() + 1);
  type.shape.insert(type.shape.begin() + axis, op.Count("X"));
  op.Set("Y", type, axis == 0 ? JoinedContents(op) : std::nullopt);
}

void InferSplit(Inference& op) {
  TensorType type = op.Type("X");
  const int axis = NormalizeAxis(op.Int("axis"), type.rank());
  const int64_t whole = type.shape[axis];
  Ints sections = op.IntList("sections");
  if (sections.empty()) {
    constexpr int64_t kMaxParts = 1 << 20;
    const int64_t parts = op.Int("num");
    Require(parts > 0 && parts <= kMaxParts && whole % parts == 0,
            "{} does not split into {} equal parts", whole, parts);
    sections.assign(parts, whole / parts);
  }
  // One section may be -1, for what is left.
  int64_t left = whole;
  for (const int64_t size : sections) left -= left < 0 ? 0 : std::max<int64_t>(size, 0);
  if (const auto rest = std::ranges::find(sections, -1); rest != sections.end() && left > 0) {
    *rest = std::exchange(left, 0);
  }
  Require(left == 0, "sections {} do not add up to {}", ToString(sections), whole);
  for (const int64_t size : sections) {
    type.shape[axis] = size;
    op.Set("Out", type);
  }
}

// Splits `whole` along the axis into the gradients of the inputs.
void SplitAmongInputs(GradientBuilder& g, ValueId whole, bool stacked) {
  const int axis = NormalizeAxis(g.Int("axis"), g.builder().TypeOf(whole).rank());
  const int count =
      stacked ? static_cast<int>(g.builder().TypeOf(whole).shape[axis]) : g.Count("X");
  Ints sections(count, 1);
  for (int i = 0; i < count && !stacked; ++i) sections[i] = g.Dims("X", i).at(axis);
  const Values parts = g.builder()
                           .Add("split", {{"X", whole}}, {{"axis", axis}, {"sections", sections}})
                           .Operands("Out");
  for (int i = 0; i < count; ++i) {
    if (!g.Wants("X", i)) continue;
    g.Set("X", stacked ? g.Emit("squeeze2", {{"X", parts[i]}}, {{"axes", Ints{axis}}}) : parts[i],
          i);
  }
}

void SplitGradient(GradientBuilder& g) {
  Values parts(g.Count("Out@GRAD"));
  for (int i = 0; i < std::ssize(parts); ++i) parts[i] = g.Grad("Out", i);
  g.Set("X", g.Emit("concat", {{"X", parts}}, {{"axis", g.Int("axis")}}));
}

Labels AllButAxis(const OpView& op) {
  std::string labels = Letters(op.Rank("X"));
  labels[NormalizeAxis(op.Int("axis"), op.Rank("X"))] = '.';
  return {.of_slot = {{"X", labels}, {"Out", labels}}, .linear = true};
}

Labels StackLabels(const OpView& op) {
  std::string stacked = Letters(op.Rank("X"));
  stacked.insert(NormalizeAxis(op.Int("axis"), op.Rank("Y")), ".");
  return {.of_slot = {{"X", Letters(op.Rank("X"))}, {"Y", stacked}}, .linear = true};
}

}  // namespace

void DefineConcat(OpRegistry& ops) {
  const Slot axis_tensor = Slot("AxisTensor").Overrides("axis");
  ops.Add({.name = "concat",
           .inputs = {Slot("X").Variadic(), axis_tensor},
           .outputs = {"Out"},
           .defaults = {{"axis", 0}},
           .infer = InferConcat,
           .gradient = [](GradientBuilder& g) { SplitAmongInputs(g, g.Grad("Out"), false); },
           .labels = AllButAxis});

  ops.Add({.name = "stack",
           .inputs = {Slot("X").Variadic()},
           .outputs = {"Y"},
           .defaults = {{"axis", 0}},
           .infer = InferStack,
           .gradient = [](GradientBuilder& g) { SplitAmongInputs(g, g.Grad("Y"), true); },
           .labels = StackLabels});

  ops.Add({.name = "split",
           .inputs = {"X", axis_tensor, Slot("SectionsTensorList").Overrides("sections")},
           .outputs = {Slot("Out").Variadic()},
           .defaults = {{"axis", 0}, {"num", 0}, {"sections", Ints()}},
           .infer = InferSplit,
           .gradient = SplitGradient,
           .labels = AllButAxis});
}

}  // namespace shakedown
