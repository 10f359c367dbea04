#include "ops/common/broadcast.h"
#include "ops/loss/family.h"

namespace shakedown {
namespace {

ValueId Affine(GradientBuilder& g, ValueId x, float scale, float bias = 0) {
  return g.Emit("scale", {{"X", x}}, {{"scale", scale}, {"bias", bias}});
}

void InferSmoothing(Inference& op) {
  op.RequireFloat("X");
  Require(op.Rank("X") > 0, "X must not be a scalar");
  op.RequireFloat("PriorDist");
  op.RequireSize("PriorDist", op.Dims("X").back());
  op.Set("Out", op.Type("X"));
}

void SmoothingGradient(GradientBuilder& g) {
  const float share = g.Float("epsilon");
  if (g.Wants("X")) g.Set("X", Affine(g, g.Grad("Out"), 1 - share));
  if (!g.Wants("PriorDist")) return;
  g.Set("PriorDist", SumTo(g.builder(), Affine(g, g.Grad("Out"), share), g.Dims("PriorDist")));
}

ShardingRule SmoothingSharding(const OpView& op) {
  const std::string rows = Letters(op.Rank("X") - 1) + ".";
  return {{{"X", rows}, {"Out", rows}}};
}

void BinaryLossGradient(GradientBuilder& g) {
  g.EmitGradOp();
  if (!g.Wants("Label")) return;
  const auto apply = [&](std::string_view op, ValueId a, ValueId b) {
    return g.Emit(op, {{"X", a}, {"Y", b}});
  };
  const ValueId x = g.Forward("X");
  const ValueId slope =
      g.attributes().contains("ignore_index")
          ? Affine(g, x, -1)
          : g.Emit("log", {{"X", apply("elementwise_div", Affine(g, x, -1, 1), x)}});
  g.Set("Label", apply("elementwise_mul", g.Grad("Out"), slope));
}

void DefineBinaryLoss(OpRegistry& ops, const char* name, Attributes defaults, Attributes fixed) {
  OpDef def{.name = name,
            .inputs = {"X", "Label"},
            .outputs = {"Out"},
            .defaults = std::move(defaults),
            .fixed = std::move(fixed),
            .infer =
                [](Inference& op) {
                  op.RequireFloat("X");
                  op.RequireType("Label", op.Type("X"));
                  op.RequireType("Out@GRAD", op.Type("X"));
                  op.Set(op.def().outputs[0].name, op.Type("X"));
                },
            .gradient = BinaryLossGradient,
            .sharding =
                [](const OpView& op) {
                  return ElementwiseSharding(op, {"X", "Label", "Out", "Out@GRAD", "X@GRAD"});
                },
            .precision = Precision::kFull};
  ops.Add(def);

  def.name += "_grad";
  def.inputs.emplace_back("Out@GRAD");
  def.outputs = {"X@GRAD"};
  def.gradient = {};
  ops.Add(def);
}

}  // namespace

void DefineLabelLosses(OpRegistry& ops) {
  ops.Add({.name = "label_smooth",
           .inputs = {"X", Slot("PriorDist").Optional()},
           .outputs = {"Out"},
           .defaults = {{"epsilon", 0.0}},
           .infer = InferSmoothing,
           .gradient = SmoothingGradient,
           .sharding = SmoothingSharding,
           .overwrites = {{"Out", "X"}}});

  DefineBinaryLoss(ops, "bce_loss", {}, {});
  DefineBinaryLoss(ops, "sigmoid_cross_entropy_with_logits", {{"ignore_index", -100}},
                   {{"normalize", false}});
}

}  // namespace shakedown
