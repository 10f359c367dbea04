#include "graph/gradient_builder.h"
#include "graph/half_float.h"
#include "ops/norm/family.h"

namespace shakedown {
namespace {

struct Types {
  // One number for each row that is normalised, and one for each position in a row.
  TensorType per_row;
  TensorType per_column;
};

Types CheckedTypes(const Inference& op) {
  op.RequireFloat("X");
  const TensorType& x = op.Type("X");
  const int64_t axis = op.Int("begin_norm_axis");
  Require(axis >= 1 && axis < x.rank(), "begin_norm_axis {} does not fit {}", axis, ToString(x));
  Require(op.Real("epsilon") >= 0, "epsilon must not be negative");
  Types types{{AccumulationType(x.dtype), {x.shape.begin(), x.shape.begin() + axis}},
              {AccumulationType(x.dtype), {Elements(x.shape, axis, x.rank())}}};
  op.RequireType("Scale", types.per_column);
  op.RequireType("Bias", types.per_column);
  return types;
}

void InferLayerNorm(Inference& op) {
  const Types types = CheckedTypes(op);
  op.Set("Y", op.Type("X"));
  op.Set("Mean", types.per_row);
  op.Set("Variance", types.per_row);
}

void InferLayerNormGrad(Inference& op) {
  const Types types = CheckedTypes(op);
  op.RequireType("Mean", types.per_row);
  op.RequireType("Variance", types.per_row);
  op.RequireType("Y@GRAD", op.Type("X"));
  op.Set("X@GRAD", op.Type("X"));
  op.Set("Scale@GRAD", types.per_column);
  op.Set("Bias@GRAD", types.per_column);
}

ShardingRule LayerNormSharding(const OpView& op) {
  const std::string rows = Letters(static_cast<int>(op.Int("begin_norm_axis")));
  const std::string whole = rows + std::string(op.Rank("X") - rows.size(), '.');
  return {{{"X", whole},
           {"Y", whole},
           {"X@GRAD", whole},
           {"Y@GRAD", whole},
           {"Mean", rows},
           {"Variance", rows},
           {"Scale@GRAD", "."},
           {"Bias@GRAD", "."}}};
}

}  // namespace

void DefineLayerNorm(OpRegistry& ops) {
  OpDef def{.name = "layer_norm",
            .inputs = {"X", Slot("Scale").Optional().Fp32().Typically(0.5, 1.5),
                       Slot("Bias").Optional().Fp32()},
            .outputs = {"Y", "Mean", "Variance"},
            .defaults = {{"epsilon", 1e-5F}, {"begin_norm_axis", 1}},
            .infer = InferLayerNorm,
            .gradient = UseGradOp,
            .sharding = LayerNormSharding,
            .precision = Precision::kFull,
            .overwrites = {{"Y", "X"}},
            .traits = {Trait::kLayerNorm}};
  ops.Add(def);

  def.name = "layer_norm_grad";
  def.traits = {};
  def.inputs = {"X",
                Slot("Scale").Optional().Fp32(),
                Slot("Bias").Optional().Fp32().ShapeOnly(),
                Slot("Mean").Fp32(),
                Slot("Variance").Fp32(),
                "Y@GRAD"};
  def.outputs = {Slot("X@GRAD").Optional(), Slot("Scale@GRAD").Optional(),
                 Slot("Bias@GRAD").Optional()};
  def.infer = InferLayerNormGrad;
  def.gradient = {};
  def.overwrites = {{"X@GRAD", "Y@GRAD"}};
  ops.Add(def);
}

}  // namespace shakedown
