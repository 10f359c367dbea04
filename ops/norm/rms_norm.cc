#include "graph/gradient_builder.h"
#include "graph/half_float.h"
#include "ops/norm/family.h"

namespace shakedown {

namespace {

// Returns the type of `Variance`, which holds each row's mean square.
TensorType CheckedMeanSquares(const Inference& op) {
  op.RequireFloat("X");
  const TensorType& x = op.Type("X");
  Require(x.rank() > 0, "X must not be a scalar");
  Require(op.Real("epsilon") >= 0, "epsilon must not be negative");
  op.RequireType("Scale", {AccumulationType(x.dtype), {x.shape.back()}});
  return {AccumulationType(x.dtype), {x.shape.begin(), x.shape.end() - 1}};
}

ShardingRule RmsNormSharding(const OpView& op) {
  const std::string rows = Letters(op.Rank("X") - 1);
  ShardingRule rule{{{"Variance", rows}, {"Scale@GRAD", "."}}};
  for (const char* slot : {"X", "Y", "X@GRAD", "Y@GRAD"}) rule.of_slot[slot] = rows + ".";
  return rule;
}

}  // namespace

// Y = X / sqrt(mean(X^2) + epsilon) * Scale, over the last dimension.
void DefineRmsNorm(OpRegistry& ops) {
  OpDef def{.name = "rms_norm",
            .inputs = {"X", Slot("Scale").Fp32().Typically(0.5, 1.5)},
            .outputs = {"Y", "Variance"},
            .defaults = {{"epsilon", 1e-6F}},
            .infer =
                [](Inference& op) {
                  op.Set("Variance", CheckedMeanSquares(op));
                  op.Set("Y", op.Type("X"));
                },
            .gradient = UseGradOp,
            .sharding = RmsNormSharding,
            .precision = Precision::kFull,
            .overwrites = {{"Y", "X"}},
            .traits = {Trait::kLayerNorm}};
  ops.Add(def);
  def.name += "_grad";
  def.traits = {};
  def.inputs = {"X", Slot("Scale").Fp32(), Slot("Variance").Fp32(), "Y@GRAD"};
  def.outputs = {Slot("X@GRAD").Optional(), Slot("Scale@GRAD").Optional()};
  def.infer = [](Inference& op) {
    op.RequireType("Variance", CheckedMeanSquares(op));
    op.RequireType("Y@GRAD", op.Type("X"));
    op.Set("X@GRAD", op.Type("X"));
    op.Set("Scale@GRAD", op.Type("Scale"));
  };
  def.gradient = {};
  def.overwrites = {};
  ops.Add(def);
}

}  // namespace shakedown
