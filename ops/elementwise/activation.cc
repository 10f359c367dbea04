#include "graph/gradient_builder.h"
#include "ops/elementwise/family.h"

namespace shakedown {
namespace {

struct Activation {
  std::string name;
  // The forward tensor that the gradient is computed from: "X" or "Out".
  std::string saved;
  Precision precision = Precision::kFollow;
  Attributes defaults;
  Attributes fixed;
  bool keeps_zeros = false;
};

void Define(OpRegistry& ops, const Activation& activation) {
  OpDef def{.name = activation.name,
            .inputs = {"X"},
            .outputs = {"Out"},
            .defaults = activation.defaults,
            .fixed = activation.fixed,
            .infer =
                [](Inference& op) {
                  op.RequireFloat("X");
                  op.Set("Out", op.Type("X"));
                },
            .gradient = UseGradOp,
            .labels =
                [](const OpView& op) {
                  return SameLabels(op, {"X", "Out"});
                },
            .precision = activation.precision,
            .overwrites = {{"Out", "X"}},
            .keeps_zeros = activation.keeps_zeros};
  ops.Add(def);

  const std::string& saved = activation.saved;
  def.name += "_grad";
  // Some Paddle versions list both forward tensors.
  def.inputs = {saved, "Out@GRAD", Slot(saved == "X" ? "Out" : "X").Optional().ShapeOnly()};
  def.outputs = {"X@GRAD"};
  def.infer = [=](Inference& op) {
    op.RequireFloat(saved);
    Require(op.Type(saved).Holds(op.Type("Out@GRAD")), "Out@GRAD is {} but {} is {}",
            ToString(op.Type("Out@GRAD")), saved, ToString(op.Type(saved)));
    op.Set("X@GRAD", op.Type(saved));
  };
  def.gradient = {};
  def.labels = [](const OpView& op) { return SameLabels(op, {"X@GRAD", "Out@GRAD", "X", "Out"}); };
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
}

}  // namespace shakedown
