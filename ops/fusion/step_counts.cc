#include "ops/fusion/step_counts.h"

#include <algorithm>

#include "graph/half_float.h"
#include "ops/attention/attention.h"
#include "ops/fusion/loop.h"
#include "ops/matmul/matmul.h"
#include "ops/optimizer/optimizer.h"
#include "ops/reduce/reduce.h"
#include "ops/shape/concat.h"

namespace shakedown {

namespace {

// As in ops/common/cuda/reduction.cuh.
int64_t PassesOver(const AroundAxis& step) {
  const int64_t piece = step.inner == 1 ? 16384 : 128;
  return step.length <= piece
             ? 1
             : 1 + PassesOver({step.outer, CeilDiv(step.length, piece), step.inner});
}

// With the copies of ops/matmul/cuda/aligned_operands.h.
int64_t LaunchesOfMatmul(const OpView& op) {
  const MatmulShape own = MatmulShape::Of(op);
  const MatmulShape padded = own.AlignedFor(op.Type("X").dtype);
  const bool pads_result = own.m != padded.m || own.n != padded.n;
  const int64_t copies =
      static_cast<int64_t>(own.x != padded.x) + static_cast<int64_t>(own.y != padded.y) +
      (own.n != padded.n ? op.Count("Bias") : 0) + (pads_result ? 1 + op.Count("Addend") : 0);
  return copies == 0 ? 1 : 2 + copies;
}

int64_t LaunchesOfAttention(const OpView& op) {
  const bool on_cudnn = IsHalfPrecision(op.Type("Q").dtype) && !op.Has("Scores@GRAD");
  if (op.Has("Out@GRAD")) return on_cudnn ? 1 : 3;
  return on_cudnn && HasMaskTensors(op) ? 2 : 1;
}

int64_t LaunchesOf(const OpView& op) {
  const std::string& name = op.def().name;
  if (op.Is(Trait::kContraction) && op.Has("X") && op.Has("Y")) return LaunchesOfMatmul(op);
  if (op.Is(Trait::kAttention)) return LaunchesOfAttention(op);
  // It sorts the rows by expert first.
  if (op.Has("Experts")) return 2;
  if (name == "fusion") return Loop::Of(op).Count(LoopNode::Kind::kColumnSum) > 0 ? 2 : 1;
  for (const PartSlots& slots : kOpsWithParts) {
    if (name == slots.op) return CeilDiv(op.Count(slots.parts), kPartsInOneLaunch);
  }
  // It sorts the ids first.
  if (op.Has("Ids") && op.Has("W@GRAD")) return 6;
  if (name == "layer_norm_grad") {
    const int64_t rows = op.Size("Mean");
    return op.Count("X@GRAD") + (op.Has("Scale@GRAD") || op.Has("Bias@GRAD")
                                     ? PassesOver({1, rows, op.Size("X") / rows})
                                     : 0);
  }
  if (!op.Is(Trait::kReduction)) return 1;
  int64_t passes = 0;
  for (const AroundAxis& step : ReductionSteps(op)) passes += PassesOver(step);
  return passes;
}

// Whether cuBLASLt can run the op as the epilogue of the one before it.
bool IsGeluEpilogue(const OpView& op, const Op* previous) {
  if (op.def().name != "gelu" || !op.Bool("approximate") || previous == nullptr) return false;
  const OpView matmul(op.program(), *previous);
  return matmul.def().name == "fused_matmul" && matmul.Has("Bias") &&
         matmul.Operand("Out") == op.Operand("X") && IsHalfPrecision(op.Type("X").dtype) &&
         LaunchesOfMatmul(matmul) == 1;
}

}  // namespace

StepCounts CountOnGpu(const Program& step) {
  StepCounts counts;
  const Op* previous = nullptr;
  int64_t updates_in_launch = 0;
  ForEachOp(step.ops, [&](const Op& op) {
    const OpView view(step, op);
    if (op.def->view || IsConditional(op) || op.Is(Trait::kDataSource)) return;
    const Op* const before = std::exchange(previous, &op);
    if (IsGeluEpilogue(view, before)) return;
    if (!op.Is(Trait::kContraction) && !op.Is(Trait::kCollective))
      counts.memory_bound_bytes += static_cast<int64_t>(ExecutedCostOf(view).bytes);
    if (!op.Is(Trait::kOptimizerUpdate)) {
      counts.launches += LaunchesOf(view);
      return;
    }
    const bool joins =
        before != nullptr && before->def == op.def && updates_in_launch < kUpdatesInOneLaunch;
    updates_in_launch = joins ? updates_in_launch + 1 : 1;
    // Adam's powers of beta advance in a launch of their own.
    if (!joins) counts.launches += view.Has("Beta1Pow") ? 2 : 1;
  });
  return counts;
}

}  // namespace shakedown
