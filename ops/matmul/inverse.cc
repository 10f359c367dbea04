#include "graph/gradient_builder.h"
#include "graph/op_view.h"
#include "ops/matmul/family.h"

namespace shakedown {

// The inverse of each square matrix. That of a singular one is not finite.
void DefineInverse(OpRegistry& ops) {
  ops.Add(
      {.name = "inverse",
       .inputs = {"Input"},
       .outputs = {"Output"},
       .infer =
           [](Inference& op) {
             op.RequireFloat("Input");
             const Shape& shape = op.Dims("Input");
             Require(shape.size() >= 2 && shape.back() == shape.end()[-2],
                     "it takes square matrices, not {}", ToString(shape));
             op.Set("Output", op.Type("Input"));
           },
       .gradient =
           [](GradientBuilder& g) {
             const ValueId inverse = g.Forward("Output");
             ValueId product = g.Emit("matmul_v2", {{"X", inverse}, {"Y", g.Grad("Output")}},
                                      {{"trans_x", true}});
             product = g.Emit("matmul_v2", {{"X", product}, {"Y", inverse}}, {{"trans_y", true}});
             g.Set("Input", g.Emit("scale", {{"X", product}}, {{"scale", -1.0}}));
           },
       .sharding =
           [](const OpView& op) {
             const std::string labels = Letters(op.Rank("Input") - 2) + "..";
             return ShardingRule{{{"Input", labels}, {"Output", labels}}};
           },
       .flops =
           [](const OpView& op) {
             return 4 * static_cast<double>(op.Size("Input")) *
                    static_cast<double>(op.Dims("Input").back());
           },
       .precision = Precision::kFull});
}

}  // namespace shakedown
