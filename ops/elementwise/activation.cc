#include <cfloat>

#include "graph/gradient_builder.h"
#include "ops/elementwise/family.h"

namespace shakedown {
namespace {

struct Activation {
  std::string name;
  // The forward tensor that the gradient is computed from: "X" or "Out". Empty for a step
  // function, whose gradient is zero.
  std::string saved;
  Precision precision = Precision::kFollow;
  Attributes defaults;
  Attributes fixed;
  bool keeps_zeros = false;
  // Those that override attributes.
  std::vector<Slot> more_inputs;
  bool takes_integers = false;
};

void ZeroGradient(GradientBuilder& g) {
  g.Set("X", g.Emit("fill_any_like", {{"X", g.Grad("Out")}}));
}

void Define(OpRegistry& ops, const Activation& activation) {
  OpDef def{.name = activation.name,
            .inputs = {"X"},
            .outputs = {"Out"},
            .defaults = activation.defaults,
            .fixed = activation.fixed,
            .infer =
                [=](Inference& op) {
                  if (!activation.takes_integers || !IsIndex(op.Type("X").dtype))
                    op.RequireFloat("X");
                  Require(!op.attributes().contains("max") || op.Real("min") <= op.Real("max"),
                          "min must not be above max");
                  op.Set("Out", op.Type("X"));
                },
            .gradient = activation.saved.empty() ? ZeroGradient : UseGradOp,
            .sharding =
                [](const OpView& op) {
                  return ElementwiseSharding(op, {"X", "Out"});
                },
            .precision = activation.precision,
            .overwrites = {{"Out", "X"}},
            .keeps_zeros = activation.keeps_zeros,
            .traits = {Trait::kElementwise}};
  def.inputs.insert(def.inputs.end(), activation.more_inputs.begin(), activation.more_inputs.end());
  ops.Add(def);
  if (activation.saved.empty()) return;

  const std::string& saved = activation.saved;
  def.name += "_grad";
  // Some Paddle versions list both forward tensors.
  def.inputs = {saved, "Out@GRAD", Slot(saved == "X" ? "Out" : "X").Optional().ShapeOnly()};
  def.inputs.insert(def.inputs.end(), activation.more_inputs.begin(), activation.more_inputs.end());
  def.outputs = {"X@GRAD"};
  def.infer = [=](Inference& op) {
    op.RequireFloat(saved);
    Require(op.Type(saved).Holds(op.Type("Out@GRAD")), "Out@GRAD is {} but {} is {}",
            ToString(op.Type("Out@GRAD")), saved, ToString(op.Type(saved)));
    op.Set("X@GRAD", op.Type(saved));
  };
  def.gradient = {};
  def.sharding = [](const OpView& op) {
    return ElementwiseSharding(op, {"X@GRAD", "Out@GRAD", "X", "Out"});
  };
  def.overwrites = {{"X@GRAD", "Out@GRAD"}, {"X@GRAD", saved}};
  ops.Add(def);
}

}  // namespace

void DefineActivations(OpRegistry& ops) {
  Define(ops, {.name = "relu", .saved = "Out", .keeps_zeros = true});
  Define(ops,
         {.name = "gelu", .saved = "X", .defaults = {{"approximate", false}}, .keeps_zeros = true});
  Define(ops, {.name = "hard_swish",
               .saved = "X",
               .fixed = {{"threshold", 6.0}, {"scale", 6.0}, {"offset", 3.0}}});
  Define(ops, {"sigmoid", "Out"});
  Define(ops, {.name = "tanh", .saved = "Out", .keeps_zeros = true});
  Define(ops, {"abs", "X"});
  Define(ops, {"square", "X", Precision::kFull});
  Define(ops, {"sqrt", "Out"});
  Define(ops, {"rsqrt", "Out", Precision::kFull});
  Define(ops, {"exp", "Out", Precision::kFull});
  Define(ops, {"log", "X", Precision::kFull});

  Define(ops, {.name = "relu6", .saved = "Out", .defaults = {{"threshold", 6.0}}});
  Define(ops,
         {.name = "hard_sigmoid", .saved = "Out", .defaults = {{"slope", 0.2F}, {"offset", 0.5}}});
  Define(ops, {.name = "clip",
               .saved = "X",
               .defaults = {{"min", -FLT_MAX}, {"max", FLT_MAX}},
               .more_inputs = {Slot("Min").Overrides("min"), Slot("Max").Overrides("max")},
               .takes_integers = true});
  Define(ops, {.name = "leaky_relu", .saved = "X", .defaults = {{"alpha", 0.02F}}});
  Define(ops, {.name = "swish", .saved = "X", .defaults = {{"beta", 1.0}}});
  Define(ops, {"silu", "X"});

  Define(ops, {.name = "elu", .saved = "X", .defaults = {{"alpha", 1.0}}});
  Define(ops, {"softplus", "X", Precision::kFull, {{"beta", 1.0}, {"threshold", 20.0}}});
  Define(ops, {.name = "mish", .saved = "X", .defaults = {{"threshold", 20.0}}});
  Define(ops, {"erf", "X"});
  for (const char* name : {"cos", "sin", "tan", "acos", "asin", "atan", "cosh", "sinh", "acosh",
                           "asinh", "atanh", "log1p"})
    Define(ops, {name, "X", Precision::kFull});
  Define(ops, {"expm1", "Out", Precision::kFull});
  Define(ops, {"reciprocal", "Out", Precision::kFull});
  Define(ops, {.name = "pow",
               .saved = "X",
               .precision = Precision::kFull,
               .defaults = {{"factor", 1.0}},
               .more_inputs = {Slot("FactorTensor").Overrides("factor")},
               .takes_integers = true});
  for (const char* name : {"floor", "ceil", "sign"}) Define(ops, {name});
  Define(ops, {.name = "round", .fixed = {{"decimals", 0}}});
}

}  // namespace shakedown
