#include "ops/elementwise/scale.h"

#include "graph/gradient_builder.h"
#include "ops/common/convert.h"
#include "ops/common/folding.h"
#include "ops/elementwise/arithmetic.h"
#include "ops/elementwise/family.h"

namespace shakedown {
namespace {

void InferScale(Inference& op) {
  const ScaleRule rule = ScaleRule::Of(op);
  op.Set("Out", op.Type("X"),
         Folded(op.Type("X"), [&]<typename T>(T, int64_t index) -> std::optional<T> {
           const std::optional<T> x = KnownElement<T>(op, "X", index);
           if (!x) return std::nullopt;
           const auto term = [](double number) { return Wrapping(ConvertNumber<T>(number)); };
           return (Wrapping(*x) + term(rule.before)) * term(rule.scale) + term(rule.after);
         }));
}

}  // namespace

void DefineScale(OpRegistry& ops) {
  ops.Add({.name = "scale",
           .inputs = {"X", Slot("ScaleTensor").Overrides("scale")},
           .outputs = {"Out"},
           .defaults = {{"scale", 1.0}, {"bias", 0.0}, {"bias_after_scale", true}},
           .infer = InferScale,
           .gradient =
               [](GradientBuilder& g) {
                 g.Set("X", g.Emit("scale", {{"X", g.Grad("Out")}}, {{"scale", g.Real("scale")}}));
               },
           .sharding =
               [](const OpView& op) {
                 ShardingRule rule = ElementwiseSharding(op, {"X", "Out"});
                 rule.linear = op.Real("bias") == 0;
                 return rule;
               },
           .overwrites = {{"Out", "X"}},
           .traits = {Trait::kElementwise}});

  ops.Add({.name = "increment",
           .inputs = {"X"},
           .outputs = {"Out"},
           .defaults = {{"step", 1.0}},
           .infer =
               [](Inference& op) {
                 op.RequireSize("X", 1);
                 op.Set("Out", op.Type("X"));
               },
           .overwrites = {{"Out", "X"}},
           .traits = {Trait::kElementwise}});
}

}  // namespace shakedown
