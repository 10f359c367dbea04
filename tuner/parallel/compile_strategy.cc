#include "tuner/parallel/compile_strategy.h"

#include <numeric>
#include "graph/op_view.h"

namespace shakedown {

namespace {

using TensorMode = Strategy::TensorMode;

void CheckHeads(const Program& forward, int64_t batch_size, const Strategy& strategy) {
  for (const Op& op : forward.ops) {
    if (!op.Is(Trait::kAttention)) continue;
    const int64_t heads = OpView(forward, op).Dims("Q")[2];
    // A model that folds its heads into the batch has one here, and is sharded by that batch.
    if (heads == 1 && OpView(forward, op).Dims("Q")[0] > batch_size) continue;
    if (strategy.tp_mode == TensorMode::k1d) {
      Require(heads % strategy.tp == 0, "heads {} is not divisible by tp {}", heads, strategy.tp);
    }
    Require(heads % strategy.side() == 0,
            "heads {} is not divisible by {}, the side of the grid of tp {}", heads,
            strategy.side(), strategy.tp);
  }
}

// The ranks that communicate most are neighbours. A 2D grid has a row axis, which shards the batch
// and the flat weights, and a column axis. 2.5D adds a depth axis that shards only the batch, and
// 3D a second column axis.
DeviceMesh MeshOf(const Strategy& strategy) {
  const int64_t side = strategy.side();
  std::vector<MeshAxis> axes = {{"dp", strategy.zero_group()},
                                {"tp_depth", strategy.tp_depth},
                                {"tp_row", strategy.tp_mode == TensorMode::k1d ? 1 : side},
                                {"tp", side},
                                {"tp_second", strategy.tp_mode == TensorMode::k3d ? side : 1}};
  // Hybrid sharding has copies of the whole mesh, which only all-reduce their gradients' shards.
  if (strategy.dp > strategy.zero_group())
    axes.insert(axes.begin(), {"dp_replicate", strategy.dp / strategy.zero_group()});
  return DeviceMesh(std::move(axes));
}

int64_t CountMicroBatches(const Strategy& strategy, const DeviceMesh& mesh, int64_t batch_size) {
  Require(batch_size % strategy.dp == 0, "batch size {} is not divisible by dp {}", batch_size,
          strategy.dp);
  const int64_t share = batch_size / strategy.dp;
  const int64_t at_once = strategy.micro_batch > 0 ? strategy.micro_batch : share;
  Require(share % at_once == 0, "a replica's batch of {} is not divisible by micro_batch {}", share,
          at_once);
  const int64_t shards = strategy.tp_depth * mesh.Axis("tp_row").size * mesh.Axis("tp_second").size;
  Require(at_once % shards == 0,
          "the grid of tp {} shards a batch {} ways, and a replica takes {} sample(s) at a time",
          strategy.tp, shards, at_once);
  return share / at_once;
}

WeightSharding WeightShardingOf(TensorMode mode) {
  if (mode == TensorMode::k1d) return {.columns_for_shared_input = true};
  // Between two pairs of layers, a 3D grid shards the samples.
  if (mode == TensorMode::k3d) return {.scatter_dimension = 0};
  return {
      .pairs_columns_with_rows = false, .scatter_dimension = -1, .gathers_again_in_backward = true};
}

std::vector<AxisSharding> PartitioningOf(const Strategy& strategy, const DeviceMesh& mesh,
                                         const Model& model) {
  using enum AxisSharding::Kind;
  decltype(AxisSharding::annotations) by_samples;
  for (const ValueId feed : model.forward.feeds) {
    const Shape& shape = model.forward.type(feed).shape;
    if (!shape.empty() && shape[0] == model.batch_size)
      by_samples[model.forward.name(feed)] = Placement::Shard(0);
  }
  std::vector<AxisSharding> axes;
  for (const MeshAxis& axis : mesh.axes()) {
    if (axis.group_id < mesh.Axis("tp").group_id) axes.push_back({axis, kData, by_samples});
  }
  axes.push_back({MicroBatchAxis(CountMicroBatches(strategy, mesh, model.batch_size)), kMicroBatch,
                  by_samples});
  axes.push_back({mesh.Axis("tp"), kTensor, {}, WeightShardingOf(strategy.tp_mode)});
  axes.push_back({mesh.Axis("tp_second"),
                  kTensor,
                  {},
                  WeightSharding{.starts_with_rows = true, .scatter_dimension = 0}});
  std::erase_if(axes, [](const MeshAxis& axis) { return axis.size == 1; });
  return axes;
}

// A grid's rows always shard the weights, and ZeRO then shards each row's shard.
std::vector<ParameterSharding> ParameterShardingOf(const Strategy& strategy,
                                                   const DeviceMesh& mesh) {
  ParameterSharding rows{mesh.Axis("tp_row")};
  rows.reshards_after_forward = strategy.tp_mode != TensorMode::k3d;
  std::vector<ParameterSharding> axes = {rows};
  if (strategy.zero > 0) {
    ParameterSharding& zero = axes.emplace_back(ParameterSharding{mesh.Axis("dp")});
    zero.gathers_once = strategy.zero < 3;
    zero.reshards_after_forward = strategy.zero == 3;
    zero.scatters_after_accumulation = strategy.zero == 1;
  }
  std::erase_if(axes, [](const MeshAxis& axis) { return axis.size == 1; });
  return axes;
}

}  // namespace

ParallelPlan CompileStrategy(const Strategy& strategy, const Model& model) {
  const DeviceMesh mesh = MeshOf(strategy);
  const auto stages = static_cast<int>(strategy.pp);
  ParallelPlan plan{.mesh = mesh,
                    .partitioning = PartitioningOf(strategy, mesh, model),
                    .parameter_sharding = ParameterShardingOf(strategy, mesh),
                    .offload = strategy.offload,
                    .rank_of_stage = std::vector<int>(stages),
                    .schedule =
                        [stages](int rank, int64_t micro_batches) {
                          return OneForwardOneBackward(rank, stages, micro_batches);
                        },
                    .recompute_segments = strategy.recompute,
                    .precision = strategy.precision,
                    .reduce_dtype = strategy.reduce_dtype,
                    .decomposes_norms = mesh.Axis("tp_row").size > 1};
  std::iota(plan.rank_of_stage.begin(), plan.rank_of_stage.end(), 0);
  CheckHeads(model.forward, model.batch_size, strategy);
  return plan;
}

}  // namespace shakedown
