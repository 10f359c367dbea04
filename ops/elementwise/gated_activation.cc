#include "graph/gradient_builder.h"
#include "ops/elementwise/family.h"

namespace shakedown {

namespace {

void InferGatedActivation(Inference& op) {
  const std::string& name = op.String("activation");
  Require(name == "silu" || name == "gelu" || name == "gelu_tanh",
          "activation must be silu, gelu or gelu_tanh, not '{}'", name);
  op.RequireFloat("X");
  op.RequireType("Y", op.Type("X"));
  op.Set("Out", op.Type("X"));
}

// The activation is computed again, so only X and Y are kept. Fusion makes one loop of these ops.
void GatedActivationGradient(GradientBuilder& g) {
  const bool is_silu = g.String("activation") == "silu";
  const std::string activation = is_silu ? "silu" : "gelu";
  Attributes attributes;
  if (!is_silu) attributes["approximate"] = g.String("activation") == "gelu_tanh";
  const auto times_upstream = [&](ValueId factor) {
    return g.Emit("elementwise_mul", {{"X", g.Grad("Out")}, {"Y", factor}});
  };
  if (g.Wants("Y"))
    g.Set("Y", times_upstream(g.Emit(activation, {{"X", g.Forward("X")}}, attributes)));
  if (g.Wants("X")) {
    g.Set("X", g.Emit(activation + "_grad",
                      {{"X", g.Forward("X")}, {"Out@GRAD", times_upstream(g.Forward("Y"))}},
                      attributes));
  }
}

}  // namespace

// Out = activation(X) * Y: SwiGLU with silu, and GeGLU with either gelu.
void DefineGatedActivation(OpRegistry& ops) {
  ops.Add({.name = "gated_activation",
           .inputs = {"X", "Y"},
           .outputs = {"Out"},
           .defaults = {{"activation", "silu"}},
           .infer = InferGatedActivation,
           .gradient = GatedActivationGradient,
           .sharding =
               [](const OpView& op) {
                 return ElementwiseSharding(op, {"X", "Y", "Out"});
               },
           .overwrites = {{"Out", "X"}, {"Out", "Y"}},
           .keeps_zeros = true,
           .traits = {Trait::kElementwise}});
}

}  // namespace shakedown
