#include "ops/metric/family.h"

namespace shakedown {

// The share of samples whose label is among their top-k `Indices`.
void DefineAccuracy(OpRegistry& ops) {
  ops.Add({.name = "accuracy",
           .inputs = {Slot("Out").ShapeOnly(), "Indices", "Label"},
           .outputs = {"Accuracy", "Correct", "Total"},
           .infer = [](Inference& op) {
             op.RequireIndices("Indices");
             op.RequireIndices("Label");
             op.RequireRank("Indices", 2);
             op.RequireSize("Label", op.Dims("Indices")[0]);
             op.Set("Accuracy", {DType::kFloat32, {}});
             op.Set("Correct", {DType::kInt32, {}});
             op.Set("Total", {DType::kInt32, {}});
           }});
}

}  // namespace shakedown
