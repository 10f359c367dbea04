#include "graph/gradient_builder.h"
#include "ops/elementwise/family.h"

namespace shakedown {

void DefineScale(OpRegistry& ops) {
  ops.Add({.name = "scale",
           .inputs = {"X"},
           .outputs = {"Out"},
           .defaults = {{"scale", 1.0}, {"bias", 0.0}, {"bias_after_scale", true}},
           .infer = [](Inference& op) { op.Set("Out", op.Type("X")); },
           .gradient =
               [](GradientBuilder& g) {
                 g.Set("X", g.Emit("scale", {{"X", g.Grad("Out")}}, {{"scale", g.Real("scale")}}));
               },
           .labels =
               [](const OpView& op) {
                 Labels labels = SameLabels(op, {"X", "Out"});
                 labels.linear = op.Real("bias") == 0;
                 return labels;
               },
           .overwrites = {{"Out", "X"}}});

  ops.Add({.name = "increment",
           .inputs = {"X"},
           .outputs = {"Out"},
           .defaults = {{"step", 1.0}},
           .infer =
               [](Inference& op) {
                 op.RequireSize("X", 1);
                 op.Set("Out", op.Type("X"));
               },
           .overwrites = {{"Out", "X"}}});
}

}  // namespace shakedown
