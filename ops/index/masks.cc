#include "graph/gradient_builder.h"
#include "ops/index/family.h"

namespace shakedown {
namespace {

void InferWhere(Inference& op) {
  op.RequireType("Condition", {DType::kBool, op.Dims("X")});
  op.RequireType("Y", op.Type("X"));
  op.Set("Out", op.Type("X"));
}

void WhereGradient(GradientBuilder& g) {
  const ValueId upstream = g.Grad("Out");
  const ValueId zeros = g.Emit("fill_any_like", {{"X", upstream}});
  const auto where = [&](ValueId x, ValueId y) {
    return g.Emit("where", {{"Condition", g.Forward("Condition")}, {"X", x}, {"Y", y}});
  };
  if (g.Wants("X")) g.Set("X", where(upstream, zeros));
  if (g.Wants("Y")) g.Set("Y", where(zeros, upstream));
}

void InferTriangle(Inference& op) {
  Require(op.Rank("X") >= 2, "X must hold matrices, but is {}", ToString(op.Type("X")));
  op.Set("Out", op.Type("X"));
}

ShardingRule TriangleSharding(const OpView& op) {
  const std::string letters = Letters(op.Rank("X") - 2) + "..";
  return {.of_slot = {{"X", letters}, {"Out", letters}}, .linear = true};
}

// The older op wants a last dimension of 1, which the classes replace.
void InferOneHot(Inference& op) {
  op.RequireIndices("X");
  Require(op.Int("depth") > 0, "depth must be positive, not {}", op.Int("depth"));
  TensorType type{DTypeOfCode(op.Int("dtype")), op.Dims("X")};
  if (op.def().name == "one_hot") {
    Require(type.rank() > 0 && type.shape.back() == 1, "the last dimension of X must be 1");
    type.shape.pop_back();
  }
  type.shape.push_back(op.Int("depth"));
  op.Set("Out", type);
}

ShardingRule OneHotSharding(const OpView& op) {
  const std::string letters = Letters(op.Rank("Out") - 1) + ".";
  return {{{"X", letters.substr(0, op.Rank("X"))}, {"Out", letters}}};
}

}  // namespace

void DefineMasks(OpRegistry& ops) {
  ops.Add({.name = "where",
           .inputs = {"Condition", "X", "Y"},
           .outputs = {"Out"},
           .infer = InferWhere,
           .gradient = WhereGradient,
           .sharding =
               [](const OpView& op) {
                 return ElementwiseSharding(op, {"Condition", "X", "Y", "Out"});
               },
           .overwrites = {{"Out", "X"}, {"Out", "Y"}},
           .traits = {Trait::kElementwise}});

  ops.Add({.name = "tril_triu",
           .inputs = {"X"},
           .outputs = {"Out"},
           .defaults = {{"diagonal", 0}, {"lower", false}},
           .infer = InferTriangle,
           .gradient =
               [](GradientBuilder& g) {
                 g.Set("X", g.Emit("tril_triu", {{"X", g.Grad("Out")}}, g.attributes()));
               },
           .sharding = TriangleSharding,
           .overwrites = {{"Out", "X"}}});

  for (const char* name : {"one_hot_v2", "one_hot"}) {
    ops.Add({.name = name,
             .inputs = {Slot("X").IndexesUpTo([](const OpView& op) { return op.Int("depth"); }),
                        Slot("depth_tensor").Overrides("depth")},
             .outputs = {"Out"},
             .defaults = {{"depth", -1},
                          {"dtype", Code(DType::kFloat32)},
                          {"allow_out_of_range", false}},
             .infer = InferOneHot,
             .sharding = OneHotSharding});
  }
}

}  // namespace shakedown
