#include "tuner/parallel/mesh.h"

#include <algorithm>

#include "ops/collective/collective.h"

namespace shakedown {

Mesh::Mesh(const Strategy& strategy, int64_t batch_size)
    : stage_ranks_(static_cast<int>(strategy.dp * strategy.tp)) {
  Require(batch_size % strategy.dp == 0, "batch size {} is not divisible by dp {}", batch_size,
          strategy.dp);
  const int64_t share = batch_size / strategy.dp;
  const int64_t at_once = strategy.micro_batch > 0 ? strategy.micro_batch : share;
  Require(share % at_once == 0, "a replica's batch of {} is not divisible by micro_batch {}", share,
          at_once);
  micro_batches_ = share / at_once;

  const bool line = strategy.tp_mode == Strategy::TensorMode::k1d;
  const bool cube = strategy.tp_mode == Strategy::TensorMode::k3d;
  const int64_t side = strategy.side();
  const int64_t rows = line ? 1 : side;
  const int64_t shards = strategy.tp_depth * rows * (cube ? side : 1);
  Require(at_once % shards == 0,
          "the grid of tp {} cuts a batch in {}, and a replica takes {} sample(s) at a time",
          strategy.tp, shards, at_once);
  batch_parts_ = static_cast<int>(strategy.dp * strategy.tp_depth * rows);

  axes_ = {{kDataRing, strategy.dp},
           {kDepthRing, strategy.tp_depth},
           {kRowRing, rows},
           {kMicroBatchGroup, micro_batches_, AxisStyle::kMicroBatch},
           {kColumnRing, side,
            line   ? AxisStyle::kAlternating
            : cube ? AxisStyle::kGatherRows
                   : AxisStyle::kColumns},
           {kSecondColumnRing, cube ? side : 1, AxisStyle::kScatterRows}};
  std::erase_if(axes_, [](const MeshAxis& axis) { return axis.size == 1; });
}

int64_t Mesh::SizeOf(int64_t group_id) const {
  const auto axis = std::ranges::find(axes_, group_id, &MeshAxis::group_id);
  return axis == axes_.end() ? 1 : axis->size;
}

GroupMap Mesh::GroupsOf(int rank, const std::vector<std::vector<int>>& stage_sets) const {
  GroupMap groups;
  int stride = stage_ranks_;
  for (const MeshAxis& axis : axes_) {
    if (axis.style == AxisStyle::kMicroBatch) continue;
    const auto size = static_cast<int>(axis.size);
    stride /= size;
    const int first = rank - rank / stride % size * stride;
    for (int i = 0; i < size; ++i) groups[axis.group_id].push_back(first + i * stride);
  }
  for (int i = 0; i < std::ssize(stage_sets); ++i) {
    if (std::ranges::count(stage_sets[i], StageOf(rank)) == 0) continue;
    for (const int stage : stage_sets[i]) {
      groups[kPipelineGroup + i].push_back(stage * stage_ranks_ + rank % stage_ranks_);
    }
  }
  return groups;
}

}  // namespace shakedown
