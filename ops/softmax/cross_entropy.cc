#include "graph/gradient_builder.h"
#include "graph/narrow_float.h"
#include "ops/class_range.h"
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
  const std::string rows = Letters(op.Rank(op.Has("Softmax") ? "Softmax" : "Logits") - 1) + ".";
  return {{{"Logits", rows},
           {"Softmax", rows},
           {"Loss", rows},
           {"Out", rows},
           {"LogSumExps", rows},
           {"Loss@GRAD", rows},
           {"Logits@GRAD", rows},
           {"Label", op.Has("Label") ? rows.substr(0, op.Rank("Label")) : ""}}};
}

// The same in two steps, where each rank has some of the classes. Between them the ranks gather the
// first one's results along the last dimension. Only the rank that has a label gives its loss.
void DefineSplit(OpRegistry& ops, OpDef def) {
  const auto per_row = [](const Inference& op, int64_t count) {
    op.RequireFloat("Logits");
    Require(op.Rank("Logits") > 0, "Logits must not be a scalar");
    TensorType type{WideType(op.Type("Logits").dtype), op.Dims("Logits")};
    type.shape.back() = count;
    return type;
  };
  ops.Add({.name = "split_log_sum_exp",
           .inputs = {"Logits"},
           .outputs = {"Out"},
           .defaults = ClassRange::Defaults(),
           .infer = [=](Inference& op) { op.Set("Out", per_row(op, 1)); },
           .labels = LabelsOf});

  def.name = "split_cross_entropy";
  def.inputs.push_back(Slot("LogSumExps").Wide());
  def.infer = [=, infer = def.infer](Inference& op) {
    op.RequireType("LogSumExps",
                   per_row(op, op.Rank("LogSumExps") > 0 ? op.Dims("LogSumExps").back() : 1));
    infer(op);
  };
  def.gradient = {};
  ops.Add(def);
}

}  // namespace

void DefineCrossEntropy(OpRegistry& ops) {
  const auto classes = [](const OpView& op) {
    return ClassRange::Classes(op, op.Dims("Softmax").back());
  };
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
  def.defaults.merge(ClassRange::Defaults());
  DefineSplit(ops, def);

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
