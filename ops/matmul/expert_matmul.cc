#include "ops/matmul/expert_matmul.h"

#include "ops/common/broadcast.h"
#include "ops/matmul/family.h"

namespace shakedown {
namespace {

TensorType ExpertResultType(const Inference& op) {
  op.RequireFloat("X");
  op.RequireIndices("Experts");
  op.RequireRank("W", 3);
  op.RequireType("W", {op.Type("X").dtype, op.Dims("W")});
  Require(op.Rank("Experts") > 0 && op.Size("Experts") <= INT32_MAX,
          "Experts must list from 1 to {} choices", INT32_MAX);
  op.RequireRank("X", op.Rank("Experts") + 1);
  const ExpertShape shape = ExpertShape::Of(op);
  TensorType type{op.Type("X").dtype, op.Dims("Experts")};
  type.shape.push_back(shape.inputs);
  TensorType input = type;
  if (op.Dims("X").end()[-2] == 1) input.shape.end()[-2] = 1;
  op.RequireType("X", input);
  type.shape.back() = shape.outputs;
  return type;
}

void ExpertGradient(GradientBuilder& g) {
  if (g.Wants("W")) g.EmitGradOp();
  if (!g.Wants("X")) return;
  const ValueId each =
      g.Emit("expert_matmul",
             {{"X", g.Grad("Out")}, {"W", g.Forward("W")}, {"Experts", g.Forward("Experts")}},
             {{"trans_w", !g.Bool("trans_w")}});
  g.Set("X", SumTo(g.builder(), each, g.Dims("X")));
}

ShardingRule ExpertSharding(const OpView& op) {
  const std::string rows = Letters(op.Rank("Experts") - 1) + ".";
  const std::string weight = op.Bool("trans_w") ? ".yx" : ".xy";
  return {{{"X", rows + "x"},
           {"Experts", rows},
           {"W", weight},
           {"W@GRAD", weight},
           {"Out", rows + "y"},
           {"Out@GRAD", rows + "y"}}};
}

double ExpertFlops(const OpView& op) {
  const ExpertShape shape = ExpertShape::Of(op);
  return 2 * static_cast<double>(shape.rows) * static_cast<double>(shape.inputs * shape.outputs);
}

}  // namespace

ExpertShape ExpertShape::Of(const OpView& op) {
  const Shape& weight = op.Dims("W");
  const bool transposed = op.Bool("trans_w");
  return {.rows = op.Size("Experts"),
          .sharing = op.Dims("X").end()[-2] == 1 ? op.Dims("Experts").back() : 1,
          .experts = weight[0],
          .inputs = weight[transposed ? 2 : 1],
          .outputs = weight[transposed ? 1 : 2],
          .transposed = transposed};
}

// The linear layers of a mixture of experts, which drops no token:
//
//   Out[..., j, :] = X[..., j, :] W[Experts[..., j]]^T
//
// Experts is [..., k], and X is [..., k, inputs] or, where a token's choices share it, [..., 1,
// inputs]. As in ScatterMoE, the tensors stay in the order of the tokens, and the kernels sort the
// rows by expert for their grouped GEMM. So the op shards along its tokens as a matmul does.
void DefineExpertMatmul(OpRegistry& ops) {
  const Slot experts =
      Slot("Experts").IndexesUpTo([](const OpView& op) { return op.Dims("W")[0]; });
  OpDef def{.name = "expert_matmul",
            .inputs = {"X", "W", experts},
            .outputs = {"Out"},
            .defaults = {{"trans_w", true}},
            .infer = [](Inference& op) { op.Set("Out", ExpertResultType(op)); },
            .gradient = ExpertGradient,
            .sharding = ExpertSharding,
            .flops = ExpertFlops,
            .precision = Precision::kLow,
            .traits = {Trait::kContraction}};
  ops.Add(def);

  def.name += "_grad";
  def.inputs = {"X", Slot("W").ShapeOnly(), experts, "Out@GRAD"};
  def.outputs = {"W@GRAD"};
  def.infer = [](Inference& op) {
    op.RequireType("Out@GRAD", ExpertResultType(op));
    op.Set("W@GRAD", op.Type("W"));
  };
  def.gradient = {};
  ops.Add(def);
}

}  // namespace shakedown
