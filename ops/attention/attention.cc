#include "graph/gradient_builder.h"
#include "ops/attention/family.h"

namespace shakedown {
namespace {

// Q is [batch, queries, heads, width]; K and V are [batch, keys, key heads, width], where
// neighbouring heads of Q share one. Returns the type of LogSumExp, from which the gradient
// recomputes the weights: [batch, heads, queries].
TensorType CheckedStatistics(const Inference& op) {
  op.RequireFloat("Q");
  op.RequireRank("Q", 4);
  op.RequireRank("K", 4);
  const Shape& q = op.Dims("Q");
  const TensorType keys{op.Type("Q").dtype, {q[0], op.Dims("K")[1], op.Dims("K")[2], q[3]}};
  Require(q[2] % keys.shape[2] == 0, "{} heads are not divisible by {} key/value heads", q[2],
          keys.shape[2]);
  op.RequireType("K", keys);
  op.RequireType("V", keys);
  Require(!op.Bool("causal") || keys.shape[1] == q[1],
          "causal attention needs as many keys as queries, not {} and {}", keys.shape[1], q[1]);
  const double chance = op.Real("dropout_prob");
  Require(chance >= 0 && chance < 1, "dropout_prob must be in [0, 1), not {}", chance);
  return {DType::kFloat32, {q[0], q[2], q[1]}};
}

void InferGrad(Inference& op) {
  op.RequireType("LogSumExp", CheckedStatistics(op));
  op.RequireType("Out", op.Type("Q"));
  op.RequireType("Out@GRAD", op.Type("Q"));
  for (const char* slot : {"Q", "K", "V"}) op.Set(GradName(slot), op.Type(slot));
}

ShardingRule ShardingRuleOf(const OpView& /*op*/) {
  ShardingRule rule{{{"LogSumExp", "bh."}}};
  for (const char* slot : {"Q", "K", "V", "Out"}) {
    rule.of_slot[slot] = rule.of_slot[GradName(slot)] = "b.h.";
  }
  return rule;
}

// As unfused attention would count them: two matmuls forward and four backward, masked or not.
double Flops(const OpView& op) {
  return (op.Has("Out@GRAD") ? 8 : 4) * static_cast<double>(op.Size("Q")) *
         static_cast<double>(op.Dims("K")[1]);
}

// The gradient computes the scores again: five matmuls for the four that are counted.
Cost ExecutedCost(const OpView& op, Cost nominal) {
  nominal.flops *= (op.Bool("causal") ? 0.5 : 1) * (op.Has("Out@GRAD") ? 1.25 : 1);
  return nominal;
}

}  // namespace

// Out = dropout(softmax(Q K^T / sqrt(width))) V for each head, without storing the weights.
// `deterministic` asks a GPU for the same bits in every run, whatever workspace that takes.
void DefineAttention(OpRegistry& ops) {
  OpDef def{.name = "scaled_dot_product_attention",
            .inputs = {"Q", "K", "V"},
            .outputs = {"Out", "LogSumExp"},
            .defaults = {{"causal", false}, {"dropout_prob", 0.0}, {"deterministic", false}},
            .infer =
                [](Inference& op) {
                  op.Set("LogSumExp", CheckedStatistics(op));
                  op.Set("Out", op.Type("Q"));
                },
            .gradient = UseGradOp,
            .sharding = ShardingRuleOf,
            .flops = Flops,
            .precision = Precision::kLow,
            .random = true,
            .drawn_like = "LogSumExp",
            .traits = {Trait::kContraction, Trait::kAttention},
            .executed_cost = ExecutedCost};
  ops.Add(def);

  def.name += "_grad";
  def.inputs = {"Q", "K", "V", "Out", "LogSumExp", "Out@GRAD"};
  def.outputs = {"Q@GRAD", "K@GRAD", "V@GRAD"};
  def.infer = InferGrad;
  def.gradient = {};
  ops.Add(def);
}

}  // namespace shakedown
