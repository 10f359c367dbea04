#include "ops/metric/family.h"

namespace shakedown {
namespace {

void Infer(Inference& op) {
  op.RequireFloat("X");
  Shape shape = op.Dims("X");
  Require(!shape.empty() && op.Int("k") >= 1 && op.Int("k") <= shape.back(),
          "it cannot take the top {} of {}", op.Int("k"), ToString(shape));
  shape.back() = op.Int("k");
  op.Set("Out", {op.Type("X").dtype, shape});
  op.Set("Indices", {DType::kInt64, shape});
}

Labels LabelsOf(const OpView& op) {
  const std::string rows = Letters(op.Rank("X") - 1) + ".";
  return {{{"X", rows}, {"Out", rows}, {"Indices", rows}}};
}

}  // namespace

void DefineTopK(OpRegistry& ops) {
  ops.Add({.name = "top_k",
           .inputs = {"X", Slot("K").Overrides("k")},
           .outputs = {"Out", "Indices"},
           .defaults = {{"k", 1}},
           .infer = Infer,
           .labels = LabelsOf});
}

}  // namespace shakedown
