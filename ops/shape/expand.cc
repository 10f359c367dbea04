#include "ops/common/broadcast.h"
#include "ops/shape/family.h"

namespace shakedown {
namespace {

// -1 keeps a dimension of X.
void InferExpand(Inference& op) {
  Shape target = op.Has("Y") ? op.Dims("Y") : op.IntList(op.def().shape_attribute);
  const Shape from = PadShape(op.Dims("X"), static_cast<int>(target.size()));
  for (size_t i = 0; i < target.size(); ++i) {
    if (target[i] == -1) target[i] = from[i];
  }
  Require(BroadcastShapes(from, target) == target, "{} does not expand to {}",
          ToString(op.Dims("X")), ToString(target));
  op.Set("Out", {op.Type("X").dtype, target});
}

void ExpandGradient(GradientBuilder& g) {
  g.Set("X", SumTo(g.builder(), g.Grad("Out"), g.Dims("X")));
}

ShardingRule ExpandSharding(const OpView& op) {
  ShardingRule rule = ElementwiseSharding(op, {"Out", "Y"});
  rule.of_slot["X"] = BroadcastSubscripts(op.Dims("X"), op.Dims("Out"));
  return rule;
}

OpDef Expand(std::string name, std::vector<Slot> inputs, const std::string& attribute) {
  return {.name = std::move(name),
          .inputs = std::move(inputs),
          .outputs = {"Out"},
          .defaults = {{attribute, Ints()}},
          .infer = InferExpand,
          .gradient = ExpandGradient,
          .sharding = ExpandSharding,
          .shape_attribute = attribute,
          .traits = {Trait::kDataMovement, Trait::kBroadcast}};
}

}  // namespace

void DefineExpand(OpRegistry& ops) {
  ops.Add(Expand(
      "expand_v2",
      {"X", Slot("expand_shapes_tensor").Overrides("shape"), Slot("Shape").Overrides("shape")},
      "shape"));
  ops.Add(Expand("expand_as_v2", {"X", Slot("Y").Optional().ShapeOnly()}, "target_shape"));
}

}  // namespace shakedown
