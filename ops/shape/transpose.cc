#include "ops/shape/transpose.h"

#include <algorithm>

#include "graph/gradient_builder.h"
#include "ops/shape/family.h"
#include "ops/shape/x_shape.h"

namespace shakedown {
namespace {

void InferTranspose(Inference& op) {
  op.RequireRank("X", static_cast<int>(op.IntList("axis").size()));
  op.Set("Out", {op.Type("X").dtype, Permuted(op.Dims("X"), Permutation(op))});
  SetXShape(op);
}

void TransposeGradient(GradientBuilder& g) {
  const Ints permutation = Permutation(g);
  Ints inverse(permutation.size());
  for (int i = 0; i < std::ssize(inverse); ++i) inverse[permutation[i]] = i;
  g.Set("X", g.Emit("transpose2", {{"X", g.Grad("Out")}}, {{"axis", inverse}}));
}

ShardingRule TransposeSharding(const OpView& op) {
  const std::string letters = Letters(op.Rank("X"));
  return {.of_slot = {{"X", letters}, {"Out", Permuted(letters, Permutation(op))}}, .linear = true};
}

}  // namespace

Ints Permutation(const AttributeView& op) {
  const Ints& given = op.IntList("axis");
  Require(given.size() <= kMaxRank, "axis lists more than the limit of {} dimensions", kMaxRank);
  Ints permutation;
  for (const int64_t entry : given) {
    const int axis = NormalizeAxis(entry, std::ssize(given));
    Require(std::ranges::count(permutation, axis) == 0, "axis {} is listed twice", axis);
    permutation.push_back(axis);
  }
  return permutation;
}

void DefineTranspose(OpRegistry& ops) {
  ops.Add({.name = "transpose2",
           .older_names = {"transpose"},
           .inputs = {"X"},
           .outputs = {"Out", XShapeSlot()},
           .defaults = {{"axis", Ints()}},
           .infer = InferTranspose,
           .gradient = TransposeGradient,
           .sharding = TransposeSharding,
           .traits = {Trait::kDataMovement, Trait::kTranspose}});
}

}  // namespace shakedown
