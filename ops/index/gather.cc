#include "ops/index/gather.h"

#include <algorithm>

#include "ops/common/axis.h"
#include "ops/common/broadcast.h"
#include "ops/common/folding.h"
#include "ops/index/family.h"
#include "runtime/region.h"

namespace shakedown {
namespace {

bool TakesCoordinates(const AttributeView& op) { return op.attributes().empty(); }

void InferGather(Inference& op) {
  op.RequireIndices("Index");
  const Shape& x = op.Dims("X");
  Shape picks = op.Dims("Index");
  const PickedDimensions picked = PickedDimensions::Of(op, x, picks);
  if (TakesCoordinates(op) || (picks.size() == 2 && picks.back() == 1)) picks.pop_back();
  Require(TakesCoordinates(op) || picks.size() <= 1, "Index must be a list, not {}",
          ToString(op.Type("Index")));
  TensorType type{op.Type("X").dtype, {x.begin(), x.begin() + picked.first}};
  type.shape.insert(type.shape.end(), picks.begin(), picks.end());
  type.shape.insert(type.shape.end(), x.begin() + picked.first + picked.count, x.end());
  op.Set("Out", type, Folded(type, [&]<typename T>(T, int64_t i) -> std::optional<T> {
           const auto index = x.size() == 1 ? KnownElement<int64_t>(op, "Index", i) : std::nullopt;
           if (!index || *index < -x[0] || *index >= x[0]) return std::nullopt;
           return KnownElement<T>(op, "X", *index < 0 ? *index + x[0] : *index);
         }));
}

void GatherGradient(GradientBuilder& g) {
  const Shape x = g.Dims("X");
  const TensorType index = g.builder().TypeOf(g.Forward("Index"));
  const PickedDimensions picked = PickedDimensions::Of(g, x, index.shape);
  const auto begin = x.begin() + picked.first;
  const Shape sizes(begin, begin + picked.count);
  const auto with_list = [&](std::string_view op, ValueId value, const Ints& numbers) {
    const ValueId list = g.Emit(
        "assign_value", {},
        {{"shape", Ints{picked.count}}, {"dtype", Code(index.dtype)}, {"int64_values", numbers}});
    return g.Emit(op, {{"X", value}, {"Y", list}});
  };
  ValueId ids = with_list("elementwise_mod", g.Forward("Index"), sizes);
  if (picked.count > 1) {
    ids = g.Emit("reduce_sum", {{"X", with_list("elementwise_mul", ids, StridesOf(sizes))}},
                 {{"dim", Ints{-1}}});
  }
  const Shape merged = {Elements(x, 0, picked.first), Elements(sizes),
                        Elements(x, picked.first + picked.count, std::ssize(x))};
  g.Set("X", Reshaped(g.builder(), AddedBack(g.builder(), g.Grad("Out"), ids, merged, 1), x));
}

int64_t SmallestPicked(const OpView& op) {
  const PickedDimensions picked = PickedDimensions::Of(op, op.Dims("X"), op.Dims("Index"));
  return std::ranges::min(std::span(op.Dims("X")).subspan(picked.first, picked.count));
}

ShardingRule SelectSharding(const OpView& op) {
  if (op.Rank("Index") != 1) return {};
  const int axis = NormalizeAxis(op.Int("dim"), op.Rank("X"));
  const std::string out = Letters(op.Rank("X"));
  std::string in = out;
  in[axis] = '.';
  return {{{"X", in}, {"Index", out.substr(axis, 1)}, {"Out", out}}};
}

OpDef Gathering(std::string name, Attributes defaults) {
  return {.name = std::move(name),
          .inputs = {"X", Slot("Index").IndexesUpTo(SmallestPicked)},
          .outputs = {"Out"},
          .defaults = std::move(defaults),
          .infer = InferGather,
          .gradient = GatherGradient,
          .traits = {Trait::kDataMovement}};
}

}  // namespace

PickedDimensions PickedDimensions::Of(const AttributeView& op, const Shape& x, const Shape& index) {
  if (!TakesCoordinates(op)) {
    return {NormalizeAxis(op.Int(op.attributes().contains("dim") ? "dim" : "axis"), std::ssize(x))};
  }
  Require(!index.empty() && index.back() <= std::ssize(x), "Index {} does not hold places in {}",
          ToString(index), ToString(x));
  return {0, static_cast<int>(index.back())};
}

// An embedding's gradient does the same for rows, and in a fixed order.
ValueId AddedBack(Builder& builder, ValueId upstream, ValueId ids, const Shape& shape, int axis) {
  const auto [outer, length, inner] = AroundAxis::Of(shape, axis);
  const int64_t picks = builder.TypeOf(ids).elements();
  const auto swapped = [&](ValueId value, const Shape& from, const Shape& to) {
    if (from[0] > 1 && from[1] > 1) {
      value = builder.Emit("transpose2", {{"X", Reshaped(builder, value, from)}},
                           {{"axis", Ints{1, 0, 2}}});
    }
    return Reshaped(builder, value, to);
  };
  const ValueId rows = swapped(upstream, {outer, picks, inner}, {picks, outer * inner});
  const ValueId table = builder.Emit(
      "fill_constant", {},
      {{"shape", Ints{length, outer * inner}}, {"dtype", Code(builder.TypeOf(rows).dtype)}});
  const ValueId sums =
      builder.Emit("lookup_table_v2_grad",
                   {{"Ids", Reshaped(builder, ids, {picks})}, {"W", table}, {"Out@GRAD", rows}});
  return swapped(sums, {length, outer, inner}, shape);
}

void DefineGather(OpRegistry& ops) {
  OpDef gather = Gathering("gather", {{"axis", 0}});
  gather.inputs.push_back(Slot("Axis").Overrides("axis"));
  ops.Add(gather);
  OpDef select = Gathering("index_select", {{"dim", 0}});
  select.sharding = SelectSharding;
  ops.Add(select);
  ops.Add(Gathering("gather_nd", {}));
}

}  // namespace shakedown
