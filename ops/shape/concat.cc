#include "ops/shape/concat.h"

#include <algorithm>
#include <numeric>

#include "ops/common/axis.h"
#include "ops/common/broadcast.h"
#include "ops/shape/family.h"

namespace shakedown {
namespace {

constexpr int64_t kMaxParts = 1 << 20;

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

// Programs from before Paddle 2.5 join what were lists of one then, and are scalars now.
Shape AtLeastList(const Shape& shape) { return shape.empty() ? Shape{1} : shape; }

// The known elements [first, first + count) of X, if it is a list.
std::optional<Ints> PartOfContents(const Inference& op, int64_t first, int64_t count) {
  const std::optional<Ints>& whole = op.Contents("X");
  if (!whole || op.Rank("X") != 1 || count <= 0) return std::nullopt;
  return Ints(whole->begin() + first, whole->begin() + first + count);
}

// The inputs [first, end), joined.
TensorType JoinedType(const Inference& op, int first, int end, int64_t along) {
  TensorType type{op.Type("X", first).dtype, AtLeastList(op.Dims("X", first))};
  const int axis = NormalizeAxis(along, type.rank());
  for (int i = first + 1; i < end; ++i) {
    TensorType part{op.Type("X", i).dtype, AtLeastList(op.Dims("X", i))};
    const int64_t size =
        part.rank() == type.rank() ? std::exchange(part.shape[axis], type.shape[axis]) : 0;
    Require(part == type, "it cannot join {} to {} along axis {}", ToString(op.Type("X", i)),
            ToString(op.Type("X", first)), axis);
    type.shape[axis] += size;
    type.elements();
  }
  return type;
}

void InferConcat(Inference& op) {
  op.Set("Out", JoinedType(op, 0, op.Count("X"), op.Int("axis")), JoinedContents(op));
}

// Whole tensor i has `counts[i]` parts along `axes[i]`.
const Ints& CountsOfParts(const Inference& op, int64_t parts) {
  const Ints& counts = op.IntList("counts");
  Require(counts.size() == op.IntList("axes").size() &&
              std::ranges::all_of(counts, [&](int64_t n) { return n > 0 && n <= parts; }) &&
              std::accumulate(counts.begin(), counts.end(), int64_t{0}) == parts,
          "counts {} must have one entry for each axis, and add up to {}", ToString(counts), parts);
  return counts;
}

void InferMultiConcat(Inference& op) {
  int first = 0;
  for (size_t i = 0; const int64_t count : CountsOfParts(op, op.Count("X"))) {
    const int end = first + static_cast<int>(count);
    op.Set("Out", JoinedType(op, std::exchange(first, end), end, op.IntList("axes")[i++]));
  }
}

void InferMultiSplit(Inference& op) {
  const Ints& sections = op.IntList("sections");
  const Ints& counts = CountsOfParts(op, std::ssize(sections));
  Require(std::ssize(counts) == op.Count("X"), "counts must have one entry for each input");
  auto section = sections.begin();
  for (int i = 0; i < op.Count("X"); ++i) {
    TensorType type = op.Type("X", i);
    int64_t& size = type.shape[NormalizeAxis(op.IntList("axes")[i], type.rank())];
    int64_t left = size;
    for (int64_t part = 0; part < counts[i]; ++part) {
      size = *section++;
      Require(size > 0 && (part + 1 < counts[i] ? size < left : size == left),
              "sections {} do not add up to the sizes of the inputs", ToString(sections));
      left -= size;
      op.Set("Out", type);
    }
  }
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
  int64_t first = 0;
  for (const int64_t size : sections) {
    type.shape[axis] = size;
    op.Set("Out", type, PartOfContents(op, first, size));
    first += size;
  }
}

void InferUnstack(Inference& op) {
  TensorType type = op.Type("X");
  const int axis = NormalizeAxis(op.Int("axis"), type.rank());
  const int64_t parts = type.shape[axis];
  Require(parts <= kMaxParts, "{} parts are past the limit of {}", parts, kMaxParts);
  type.shape.erase(type.shape.begin() + axis);
  for (int64_t i = 0; i < parts; ++i) op.Set("Y", type, PartOfContents(op, i, 1));
}

void UnstackGradient(GradientBuilder& g) {
  Values parts(g.Count("Y@GRAD"));
  for (int i = 0; i < std::ssize(parts); ++i) parts[i] = g.Grad("Y", i);
  g.Set("X", g.Emit("stack", {{"X", parts}}, g.attributes()));
}

// Splits `whole` along the axis into the gradients of the inputs.
void SplitAmongInputs(GradientBuilder& g, ValueId whole, bool stacked) {
  const int axis = NormalizeAxis(g.Int("axis"), g.builder().TypeOf(whole).rank());
  const int64_t count = stacked ? g.builder().TypeOf(whole).shape[axis] : g.Count("X");
  Require(count <= kMaxParts, "{} parts are past the limit of {}", count, kMaxParts);
  Ints sections(count, 1);
  for (int i = 0; i < count && !stacked; ++i) {
    const Shape part = AtLeastList(g.Dims("X", i));
    Require(axis < std::ssize(part), "X of shape {} has no axis {}", ToString(part), axis);
    sections[i] = part[axis];
  }
  const Values parts = g.builder()
                           .Add("split", {{"X", whole}}, {{"axis", axis}, {"sections", sections}})
                           .Operands("Out");
  for (int i = 0; i < count; ++i) {
    if (!g.Wants("X", i)) continue;
    g.Set("X",
          stacked ? g.Emit("squeeze2", {{"X", parts[i]}}, {{"axes", Ints{axis}}})
                  : Reshaped(g.builder(), parts[i], g.Dims("X", i)),
          i);
  }
}

void SplitGradient(GradientBuilder& g) {
  Values parts(g.Count("Out@GRAD"));
  for (int i = 0; i < std::ssize(parts); ++i) parts[i] = g.Grad("Out", i);
  g.Set("X", g.Emit("concat", {{"X", parts}}, {{"axis", g.Int("axis")}}));
}

ShardingRule AllButAxis(const OpView& op) {
  std::string rule = Letters(op.Rank("Out"));
  rule[NormalizeAxis(op.Int("axis"), op.Rank("Out"))] = '.';
  return {.of_slot = {{"X", rule}, {"Out", rule}}, .linear = true};
}

ShardingRule StackSharding(const OpView& op) {
  const auto [part, whole] =
      op.Rank("X") < op.Rank("Y") ? std::pair("X", "Y") : std::pair("Y", "X");
  std::string stacked = Letters(op.Rank(part));
  stacked.insert(NormalizeAxis(op.Int("axis"), op.Rank(whole)), ".");
  return {.of_slot = {{part, Letters(op.Rank(part))}, {whole, stacked}}, .linear = true};
}

}  // namespace

std::vector<PartPlace> PlacesOfParts(const OpView& op, const PartSlots& slots) {
  const bool single = op.attributes().contains("axis");
  std::vector<PartPlace> places;
  for (int whole = 0; whole < op.Count(slots.whole); ++whole) {
    const TensorType& type = op.Type(slots.whole, whole);
    const int64_t rows =
        AroundAxis::Of(type.shape, single ? op.Int("axis") : op.IntList("axes")[whole]).outer;
    for (int64_t offset = 0, left = single ? op.Count(slots.parts) : op.IntList("counts")[whole];
         left > 0; --left, offset += places.back().width) {
      const int64_t bytes = op.Type(slots.parts, static_cast<int>(places.size())).bytes();
      places.push_back({whole, offset, type.bytes() / rows, rows, bytes / rows});
    }
  }
  return places;
}

void DefineConcat(OpRegistry& ops) {
  const Slot axis_tensor = Slot("AxisTensor").Overrides("axis");
  ops.Add({.name = "concat",
           .inputs = {Slot("X").Variadic(), axis_tensor},
           .outputs = {"Out"},
           .defaults = {{"axis", 0}},
           .infer = InferConcat,
           .gradient = [](GradientBuilder& g) { SplitAmongInputs(g, g.Grad("Out"), false); },
           .sharding = AllButAxis,
           .traits = {Trait::kDataMovement}});

  ops.Add({.name = "multi_concat",
           .inputs = {Slot("X").Variadic()},
           .outputs = {Slot("Out").Variadic()},
           .defaults = {{"axes", Ints()}, {"counts", Ints()}},
           .infer = InferMultiConcat,
           .traits = {Trait::kDataMovement}});

  ops.Add({.name = "multi_split",
           .inputs = {Slot("X").Variadic()},
           .outputs = {Slot("Out").Variadic()},
           .defaults = {{"axes", Ints()}, {"counts", Ints()}, {"sections", Ints()}},
           .infer = InferMultiSplit,
           .traits = {Trait::kDataMovement}});

  ops.Add({.name = "stack",
           .inputs = {Slot("X").Variadic()},
           .outputs = {"Y"},
           .defaults = {{"axis", 0}},
           .infer = InferStack,
           .gradient = [](GradientBuilder& g) { SplitAmongInputs(g, g.Grad("Y"), true); },
           .sharding = StackSharding,
           .traits = {Trait::kDataMovement}});

  ops.Add({.name = "unstack",
           .inputs = {"X"},
           .outputs = {Slot("Y").Variadic()},
           .defaults = {{"axis", 0}},
           .infer = InferUnstack,
           .gradient = UnstackGradient,
           .sharding = StackSharding,
           .traits = {Trait::kDataMovement}});

  ops.Add({.name = "split",
           .inputs = {"X", axis_tensor, Slot("SectionsTensorList").Overrides("sections")},
           .outputs = {Slot("Out").Variadic()},
           .defaults = {{"axis", 0}, {"num", 0}, {"sections", Ints()}},
           .infer = InferSplit,
           .gradient = SplitGradient,
           .sharding = AllButAxis,
           .traits = {Trait::kDataMovement}});
}

}  // namespace shakedown
