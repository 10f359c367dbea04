#include "graph/gradient_builder.h"
#include "ops/softmax/family.h"

namespace shakedown {
namespace {

// Checks the scores and labels, and returns the type of the loss.
TensorType LossType(const Inference& op, std::string_view scores) {
  op.RequireFloat(scores);
  op.RequireIndices("Label");
  TensorType loss = op.Type(scores);
  if (NormalizeAxis(op.Int("axis"), loss.rank()) != loss.rank() - 1) {
    Fail(ErrorType::kUnimplemented, "an axis other than the last is not supported");
  }
  const Shape rows(loss.shape.begin(), loss.shape.end() - 1);
  loss.shape.back() = 1;
  Require(op.Dims("Label") == loss.shape || op.Dims("Label") == rows,
          "Label ({}) must have shape {}, but has {}", op.NameOf("Label"), ToString(loss.shape),
          ToString(op.Dims("Label")));
  return loss;
}

void Gradient(GradientBuilder& g) {
  if (g.HasGrad("Softmax")) {
    Fail(ErrorType::kUnimplemented, "a gradient through the output Softmax is not supported");
  }
  g.EmitGradOp();
}

Labels LabelsOf(const OpView& op) {
  const std::string rows = Letters(op.Rank("Softmax") - 1) + ".";
  return {{{"Logits", rows},
           {"Softmax", rows},
           {"Loss", rows},
           {"Loss@GRAD", rows},
           {"Logits@GRAD", rows},
           {"Label", rows.substr(0, op.Rank("Label"))}}};
}

}  // namespace

void DefineCrossEntropy(OpRegistry& ops) {
  const auto classes = [](const OpView& op) { return op.Dims("Softmax").back(); };
  OpDef def{.name = "softmax_with_cross_entropy",
            .inputs = {"Logits", Slot("Label").IndexesUpTo(classes)},
            .outputs = {"Loss", "Softmax"},
            .defaults = {{"ignore_index", -100}, {"axis", -1}},
            .fixed = {{"soft_label", false}, {"use_softmax", true}},
            .infer =
                [](Inference& op) {
                  op.Set("Loss", LossType(op, "Logits"));
                  op.Set("Softmax", op.Type("Logits"));
                },
            .gradient = Gradient,
            .labels = LabelsOf,
            .precision = Precision::kFull,
            .overwrites = {{"Softmax", "Logits"}}};
  ops.Add(def);

  def.name += "_grad";
  def.inputs = {"Softmax", def.inputs[1], "Loss@GRAD"};
  def.outputs = {"Logits@GRAD"};
  def.infer = [](Inference& op) {
    op.RequireType("Loss@GRAD", LossType(op, "Softmax"));
    op.Set("Logits@GRAD", op.Type("Softmax"));
  };
  def.gradient = {};
  def.overwrites = {{"Logits@GRAD", "Softmax"}};
  ops.Add(def);
}

}  // namespace shakedown
