#include "graph/op_view.h"
#include "ops/detection/family.h"

namespace shakedown {
namespace {

// `Boxes` is [groups, candidates, 4], with each group's best first, and `Valid` says which count.
Shape CandidatesOf(const Inference& op) {
  op.RequireFloat("Boxes");
  op.RequireRank("Boxes", 3);
  const Shape& boxes = op.Dims("Boxes");
  Require(boxes[2] == 4, "a box has 4 coordinates, not {}", boxes[2]);
  op.RequireType("Valid", {DType::kBool, {boxes[0], boxes[1]}});
  return op.Dims("Valid");
}

ShardingRule ByGroups(const OpView& op) {
  ShardingRule rule{{{"Boxes", "g.."}, {"Valid", "g."}}};
  for (const Slot& output : op.def().outputs) rule.of_slot[output.name] = "g.";
  return rule;
}

double OverlapFlops(const OpView& op) {
  return 4 * static_cast<double>(op.Size("Valid")) * static_cast<double>(op.Dims("Valid")[1]);
}

}  // namespace

void DefineSuppression(OpRegistry& ops) {
  // Keeps each box whose IoU with every better box that was kept is at most `threshold`. Each kept
  // box multiplies a threshold above 0.5 by `eta`. Two boxes with no area have no IoU, and suppress
  // each other unless `keeps_empty` is set. It keeps at most `limit` boxes, if that is positive.
  ops.Add({.name = "greedy_nms",
           .inputs = {"Boxes", "Valid"},
           .outputs = {"Keep"},
           .defaults = {{"threshold", 0.5},
                        {"eta", 1.0},
                        {"pixel_offset", false},
                        {"keeps_empty", false},
                        {"limit", 0}},
           .infer =
               [](Inference& op) {
                 Require(op.Real("threshold") >= 0, "the IoU threshold cannot be {}",
                         op.Real("threshold"));
                 Require(op.Real("eta") >= 0, "eta cannot be {}", op.Real("eta"));
                 op.Set("Keep", {DType::kBool, CandidatesOf(op)});
               },
           .sharding = ByGroups,
           .flops = OverlapFlops,
           .precision = Precision::kFull});
  // The factor by which Matrix NMS lowers each score, and each box's largest IoU with a better one.
  ops.Add({.name = "matrix_nms_decay",
           .inputs = {"Boxes", "Valid"},
           .outputs = {"Decay", "LargestOverlap"},
           .defaults = {{"gaussian", false}, {"sigma", 2.0}, {"pixel_offset", false}},
           .infer =
               [](Inference& op) {
                 Require(op.Real("sigma") >= 0, "sigma cannot be {}", op.Real("sigma"));
                 const Shape shape = CandidatesOf(op);
                 for (const char* slot : {"Decay", "LargestOverlap"})
                   op.Set(slot, {op.Type("Boxes").dtype, shape});
               },
           .sharding = ByGroups,
           .flops = OverlapFlops,
           .precision = Precision::kFull});
}

}  // namespace shakedown
