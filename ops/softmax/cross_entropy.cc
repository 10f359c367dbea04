#include "ops/softmax/cross_entropy.h"

#include "graph/gradient_builder.h"
#include "graph/half_float.h"
#include "ops/common/class_range.h"
#include "ops/softmax/family.h"

namespace shakedown {
namespace {

// Checks the scores and labels, and returns the type of the loss.
TensorType LossType(const Inference& op) {
  const EntropyForm form = EntropyForm::Of(op);
  TensorType loss = form.scores;
  Require(IsFloat(loss.dtype), "the scores must be floating-point numbers, not {}",
          Name(loss.dtype));
  if (form.soft) op.RequireType("Label", loss);
  loss.shape[form.axis] = 1;
  if (form.soft) return loss;
  op.RequireIndices("Label");
  Shape rows = loss.shape;
  rows.erase(rows.begin() + form.axis);
  Require(op.Dims("Label") == loss.shape || op.Dims("Label") == rows,
          "Label ({}) must have shape {}, but has {}", op.NameOf("Label"), ToString(loss.shape),
          ToString(op.Dims("Label")));
  return loss;
}

void InferGrad(Inference& op) {
  for (const char* slot : {"Loss@GRAD", "Y@GRAD", "MatchX"}) op.RequireType(slot, LossType(op));
  op.Set(op.def().outputs[0].name, EntropyForm::Of(op).scores);
}

void SetLabelGradient(GradientBuilder& g, const char* chances, const char* loss) {
  if (!g.Wants("Label")) return;
  const ValueId logarithms = g.Emit("log", {{"X", g.Forward(chances)}});
  const ValueId factor = g.Emit("scale", {{"X", g.Grad(loss)}}, {{"scale", -1}});
  g.Set("Label", g.Emit("elementwise_mul", {{"X", logarithms}, {"Y", factor}}));
}

void Gradient(GradientBuilder& g) {
  if (g.HasGrad("Softmax")) {
    Fail(ErrorType::kUnimplemented, "a gradient through the output Softmax is not supported");
  }
  SetLabelGradient(g, "Softmax", "Loss");
  g.EmitGradOp();
}

ShardingRule CrossEntropySharding(const OpView& op) {
  const EntropyForm form = EntropyForm::Of(op);
  std::string rows = Letters(form.scores.rank());
  rows[form.axis] = '.';
  ShardingRule labels;
  for (const char* slot : {"Logits", "Softmax", "Loss", "Out", "LogSumExps", "Loss@GRAD",
                           "Logits@GRAD", "X", "Y", "MatchX", "X@GRAD", "Y@GRAD"}) {
    labels.of_slot[slot] = rows;
  }
  if (op.Has("Label"))
    labels.of_slot["Label"] = rows.erase(form.axis, rows.size() - op.Rank("Label"));
  return labels;
}

int64_t ClassesOf(const OpView& op) {
  const EntropyForm form = EntropyForm::Of(op);
  return form.soft ? 0 : ClassRange::Classes(op, form.scores.shape[form.axis]);
}

// The ops of Paddle 1, which take probabilities. The second also saves each label's, so that its
// gradient needs only the shape of X.
void DefineOnProbabilities(OpRegistry& ops, bool saves_match) {
  const auto shape_only = [](const char* name) { return Slot(name).Optional().ShapeOnly(); };
  OpDef def{.name = saves_match ? "cross_entropy2" : "cross_entropy",
            .inputs = {"X", Slot("Label").IndexesUpTo(ClassesOf)},
            .outputs = {"Y"},
            .defaults = {{"ignore_index", -100}},
            .infer =
                [=](Inference& op) {
                  op.Set("Y", LossType(op));
                  if (!saves_match) return;
                  op.Set("MatchX", LossType(op));
                  TensorType shape = op.Type("X");
                  shape.shape.push_back(0);
                  op.Set("XShape", shape);
                },
            .gradient =
                [](GradientBuilder& g) {
                  SetLabelGradient(g, "X", "Y");
                  g.EmitGradOp();
                },
            .sharding = CrossEntropySharding,
            .precision = Precision::kFull};
  if (saves_match) def.outputs = {"Y", "MatchX", shape_only("XShape")};
  if (!saves_match) def.defaults["soft_label"] = false;
  ops.Add(def);

  def.name += "_grad";
  def.inputs = {"X", "Label", "Y@GRAD"};
  if (saves_match) {
    def.older_names = {"cross_entropy_grad2"};
    def.inputs = {shape_only("X"), shape_only("XShape"), "MatchX", "Label", "Y@GRAD"};
  }
  def.outputs = {"X@GRAD"};
  def.infer = InferGrad;
  def.gradient = {};
  ops.Add(def);
}

// Vocabulary-parallel cross-entropy, as two ops on logits that are sharded over their classes.
// Between them the ranks all-gather the first op's results along the last dimension. Only the rank
// whose shard has a label gives that label's loss.
void DefineVocabularyParallel(OpRegistry& ops, OpDef def) {
  const auto per_row = [](const Inference& op, int64_t count) {
    op.RequireFloat("Logits");
    Require(op.Rank("Logits") > 0, "Logits must not be a scalar");
    TensorType type{AccumulationType(op.Type("Logits").dtype), op.Dims("Logits")};
    type.shape.back() = count;
    return type;
  };
  ops.Add({.name = "split_log_sum_exp",
           .inputs = {"Logits"},
           .outputs = {"Out"},
           .defaults = ClassRange::Defaults(),
           .infer = [=](Inference& op) { op.Set("Out", per_row(op, 1)); },
           .sharding = CrossEntropySharding});

  def.name = "split_cross_entropy";
  // It is sharded over its classes already.
  def.traits = {};
  def.inputs.push_back(Slot("LogSumExps").Fp32());
  def.infer = [=, infer = def.infer](Inference& op) {
    op.RequireType("LogSumExps",
                   per_row(op, op.Rank("LogSumExps") > 0 ? op.Dims("LogSumExps").back() : 1));
    Require(IsUsualCrossEntropy(op), "it takes logits along the last axis, and indices");
    infer(op);
  };
  def.gradient = {};
  ops.Add(def);
}

}  // namespace

EntropyForm EntropyForm::Of(const OpView& op) {
  const auto has = [&](const char* name) { return op.attributes().contains(name); };
  EntropyForm form{.soft = has("soft_label") && op.Bool("soft_label"),
                   .normalizes = has("use_softmax") && op.Bool("use_softmax")};
  form.scores = op.Type(op.Has("Logits")    ? "Logits"
                        : op.Has("Softmax") ? "Softmax"
                        : op.Has("X")       ? "X"
                                            : "XShape");
  // Here XShape has its 0 at the end.
  if (form.scores.elements() == 0) form.scores.shape.pop_back();
  form.axis = NormalizeAxis(has("axis") ? op.Int("axis") : -1, form.scores.rank());
  return form;
}

bool IsUsualCrossEntropy(const OpView& op) {
  const EntropyForm form = EntropyForm::Of(op);
  return form.normalizes && !form.soft && form.axis == form.scores.rank() - 1;
}

void DefineCrossEntropy(OpRegistry& ops) {
  OpDef def{.name = "softmax_with_cross_entropy",
            .inputs = {"Logits", Slot("Label").IndexesUpTo(ClassesOf)},
            .outputs = {"Loss", "Softmax"},
            .defaults = {{"ignore_index", -100},
                         {"axis", -1},
                         {"soft_label", false},
                         {"use_softmax", true}},
            .infer =
                [](Inference& op) {
                  op.Set("Loss", LossType(op));
                  op.Set("Softmax", op.Type("Logits"));
                },
            .gradient = Gradient,
            .sharding = CrossEntropySharding,
            .precision = Precision::kFull,
            .overwrites = {{"Softmax", "Logits"}},
            .traits = {Trait::kCrossEntropy}};
  ops.Add(def);
  def.defaults.merge(ClassRange::Defaults());
  DefineVocabularyParallel(ops, def);

  def.name += "_grad";
  def.inputs = {"Softmax", def.inputs[1], "Loss@GRAD"};
  def.outputs = {"Logits@GRAD"};
  def.infer = InferGrad;
  def.gradient = {};
  def.overwrites = {{"Logits@GRAD", "Softmax"}};
  ops.Add(def);

  for (const bool saves_match : {false, true}) DefineOnProbabilities(ops, saves_match);
}

}  // namespace shakedown
