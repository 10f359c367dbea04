#include "ops/common/broadcast.h"
#include "ops/loss/family.h"

namespace shakedown {
namespace {

// With r = Y - X, the loss is r^2 / 2 within delta of zero, and goes on in straight lines.
void Infer(Inference& op) {
  op.RequireFloat("X");
  op.RequireType("Y", op.Type("X"));
  Require(op.Real("delta") >= 0, "delta must not be negative");
  op.Set("Out", op.Type("X"));
  op.Set("Residual", op.Type("X"));
}

void Gradient(GradientBuilder& g) {
  const float delta = g.Float("delta");
  const ValueId slope =
      g.Emit("clip", {{"X", g.Forward("Residual")}}, {{"min", -delta}, {"max", delta}});
  ValueId of_y = g.Emit("elementwise_mul", {{"X", g.Grad("Out")}, {"Y", slope}});
  if (g.HasGrad("Residual"))
    of_y = g.Emit("elementwise_add", {{"X", of_y}, {"Y", g.Grad("Residual")}});
  if (g.Wants("Y")) g.Set("Y", of_y);
  if (g.Wants("X")) g.Set("X", g.Emit("scale", {{"X", of_y}}, {{"scale", -1.0}}));
}

ShardingRule ShardingRuleOf(const OpView& op) {
  return ElementwiseSharding(op, {"X", "Y", "Out", "Residual"});
}

}  // namespace

void DefineHuberLoss(OpRegistry& ops) {
  ops.Add({.name = "huber_loss",
           .inputs = {"X", "Y"},
           .outputs = {"Out", "Residual"},
           .defaults = {{"delta", 1.0}},
           .infer = Infer,
           .gradient = Gradient,
           .sharding = ShardingRuleOf,
           .precision = Precision::kFull,
           .overwrites = {{"Residual", "X"}}});
}

}  // namespace shakedown
