#include "graph/gradient_builder.h"
#include "ops/softmax/family.h"

namespace shakedown {
namespace {

TensorType CheckedType(const Inference& op, std::string_view slot) {
  op.RequireFloat(slot);
  NormalizeAxis(op.Int("axis"), op.Rank(slot));
  return op.Type(slot);
}

ShardingRule SoftmaxSharding(const OpView& op) {
  std::string labels = Letters(op.Rank("Out"));
  labels[NormalizeAxis(op.Int("axis"), op.Rank("Out"))] = '.';
  return {{{"X", labels}, {"Out", labels}, {"X@GRAD", labels}, {"Out@GRAD", labels}}};
}

void DefineForm(OpRegistry& ops, const std::string& name) {
  ops.Add({.name = name,
           .inputs = {"X"},
           .outputs = {"Out"},
           .defaults = {{"axis", -1}},
           .infer = [](Inference& op) { op.Set("Out", CheckedType(op, "X")); },
           .gradient = UseGradOp,
           .sharding = SoftmaxSharding,
           .precision = Precision::kFull,
           .overwrites = {{"Out", "X"}}});

  ops.Add({.name = name + "_grad",
           .inputs = {"Out", "Out@GRAD"},
           .outputs = {"X@GRAD"},
           .defaults = {{"axis", -1}},
           .infer =
               [](Inference& op) {
                 op.RequireType("Out@GRAD", op.Type("Out"));
                 op.Set("X@GRAD", CheckedType(op, "Out"));
               },
           .sharding = SoftmaxSharding,
           .precision = Precision::kFull,
           .overwrites = {{"X@GRAD", "Out@GRAD"}, {"X@GRAD", "Out"}}});
}

}  // namespace

void DefineSoftmax(OpRegistry& ops) {
  for (const char* name : {"softmax", "log_softmax"}) DefineForm(ops, name);
}

}  // namespace shakedown
