#include "ops/metric/top_k.h"

#include "graph/gradient_builder.h"
#include "ops/metric/family.h"

namespace shakedown {
namespace {

Shape RankedShape(const OpView& op) {
  const TopRule rule = TopRule::Of(op);
  Shape shape = op.Dims("X");
  shape[rule.axis] = rule.count;
  return shape;
}

void Infer(Inference& op) {
  op.Set("Out", {op.Type("X").dtype, RankedShape(op)});
  op.Set("Indices", {DType::kInt64, RankedShape(op)});
}

void InferGrad(Inference& op) {
  op.RequireType("Indices", {DType::kInt64, RankedShape(op)});
  op.RequireType("Out@GRAD", {op.Type("X").dtype, RankedShape(op)});
  op.Set("X@GRAD", op.Type("X"));
}

ShardingRule ShardingRuleOf(const OpView& op) {
  std::string rows = Letters(op.Rank("X"));
  rows[TopRule::Of(op).axis] = '.';
  return {{{"X", rows}, {"Out", rows}, {"Indices", rows}, {"X@GRAD", rows}, {"Out@GRAD", rows}}};
}

void DefineSorting(OpRegistry& ops, const std::string& name, const Attributes& defaults) {
  OpDef def{.name = name,
            .inputs = {"X"},
            .outputs = {"Out", "Indices"},
            .defaults = defaults,
            .infer = Infer,
            .gradient = UseGradOp,
            .sharding = ShardingRuleOf};
  if (defaults.contains("k")) def.inputs.push_back(Slot("K").Overrides("k"));
  ops.Add(def);

  def.name += "_grad";
  def.inputs = {Slot("X").ShapeOnly(), "Indices", "Out@GRAD", Slot("K").Optional().ShapeOnly()};
  def.outputs = {"X@GRAD"};
  def.defaults.erase("k");
  def.infer = InferGrad;
  def.gradient = {};
  ops.Add(def);
}

}  // namespace

TopRule TopRule::Of(const OpView& op) {
  const auto has = [&](const char* name) { return op.attributes().contains(name); };
  TopRule rule{.axis = NormalizeAxis(has("axis") ? op.Int("axis") : -1, op.Rank("X"))};
  const int64_t length = op.Dims("X")[rule.axis];
  if (op.Has("Out@GRAD")) {
    Require(op.Rank("Indices") == op.Rank("X"), "Indices must have the rank of X");
    rule.count = op.Dims("Indices")[rule.axis];
  } else {
    rule.count = has("k") ? op.Int("k") : length;
  }
  Require(rule.count >= 1 && rule.count <= length, "it cannot take the top {} of {}", rule.count,
          ToString(op.Dims("X")));
  rule.descending =
      has("descending") ? op.Bool("descending") : !has("largest") || op.Bool("largest");
  return rule;
}

// The results are always sorted, and equals keep their order, whatever `sorted` and `stable` allow.
void DefineTopK(OpRegistry& ops) {
  DefineSorting(ops, "top_k", {{"k", 1}});
  DefineSorting(ops, "top_k_v2", {{"k", 1}, {"axis", -1}, {"largest", true}});
  DefineSorting(ops, "argsort", {{"axis", -1}, {"descending", false}});
}

}  // namespace shakedown
