#include "ops/softmax/family.h"

namespace shakedown {

namespace {

void InferEntropyWithGradient(Inference& op) {
  op.RequireFloat("Logits");
  op.RequireRank("Logits", 2);
  op.RequireIndices("Label");
  op.RequireType("Loss@GRAD", {DType::kFloat32, op.Dims("Loss@GRAD")});
  op.RequireSize("Loss@GRAD", op.Size("Label"));
  const Shape& shape = op.Dims("Logits");
  Require(op.Int("classes") > 0 && op.Int("classes") <= shape[1],
          "classes must be in [1, {}], not {}", shape[1], op.Int("classes"));
  Require(op.Int("first_row") >= 0 && op.Int("first_row") <= op.Size("Label") - shape[0],
          "{} rows from first_row {} are not among the {} labels", shape[0], op.Int("first_row"),
          op.Size("Label"));
  op.Set("Loss", {DType::kFloat32, {shape[0]}});
  op.Set("Logits@GRAD", op.Type("Logits"));
}

}  // namespace

// The cross-entropy of a chunk of rows, and the gradient of their logits in place of them. `Label`
// and `Loss@GRAD` cover all the rows. The columns from `classes` on are padding, whose gradient is
// zero.
void DefineEntropyWithGradient(OpRegistry& ops) {
  ops.Add({.name = "cross_entropy_with_gradient",
           .inputs = {"Logits",
                      Slot("Label").IndexesUpTo([](const OpView& op) { return op.Int("classes"); }),
                      Slot("Loss@GRAD").Fp32()},
           .outputs = {"Loss", "Logits@GRAD"},
           .defaults = {{"first_row", 0}, {"classes", 0}, {"ignore_index", -100}},
           .infer = InferEntropyWithGradient,
           .overwrites = {{"Logits@GRAD", "Logits"}},
           .traits = {Trait::kCrossEntropy}});
}

}  // namespace shakedown
