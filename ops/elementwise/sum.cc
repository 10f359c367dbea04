#include "graph/gradient_builder.h"
#include "ops/elementwise/family.h"

namespace shakedown {

void DefineSum(OpRegistry& ops) {
  ops.Add({.name = "sum",
           .inputs = {Slot("X").Variadic()},
           .outputs = {"Out"},
           .infer =
               [](Inference& op) {
                 op.RequireFloat("X");
                 for (int i = 1; i < op.Count("X"); ++i) {
                   Require(op.Type("X").Holds(op.Type("X", i)), "it cannot add {} to {}",
                           ToString(op.Type("X", i)), ToString(op.Type("X")));
                 }
                 op.Set("Out", op.Type("X"));
               },
           .gradient =
               [](GradientBuilder& g) {
                 for (int i = 0; i < g.Count("X"); ++i) g.Set("X", g.Grad("Out"), i);
               },
           .sharding =
               [](const OpView& op) {
                 ShardingRule rule = ElementwiseSharding(op, {"X", "Out"});
                 rule.linear = true;
                 return rule;
               },
           .overwrites = {{"Out", "X"}},
           .traits = {Trait::kElementwise, Trait::kAddN}});
}

}  // namespace shakedown
