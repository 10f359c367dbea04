#include "tuner/parallel/parallel_plan.h"

#include <algorithm>
#include "ops/collective/collective.h"

namespace shakedown {

MeshAxis MicroBatchAxis(int64_t micro_batches) {
  return {"micro_batch", micro_batches, kMicroBatchGroup};
}

int ParallelPlan::pipeline_ranks() const { return std::ranges::max(rank_of_stage) + 1; }

int64_t ParallelPlan::micro_batches() const {
  const AxisSharding* const axis = AxisOf(AxisSharding::Kind::kMicroBatch);
  return axis == nullptr ? 1 : axis->size;
}

const AxisSharding* ParallelPlan::AxisOf(AxisSharding::Kind kind) const {
  const auto axis = std::ranges::find(partitioning, kind, &AxisSharding::kind);
  return axis == partitioning.end() ? nullptr : &*axis;
}

}  // namespace shakedown
