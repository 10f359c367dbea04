#include "tuner/parallel/compile_strategy.h"

#include "graph/op_view.h"

namespace shakedown {

namespace {

using TensorMode = Strategy::TensorMode;

std::vector<OpView> OpsWith(const Program& forward, Trait trait) {
  std::vector<OpView> found;
  for (const Op& op : forward.ops) {
    if (op.Is(trait)) found.emplace_back(forward, op);
  }
  return found;
}

void CheckHeads(const Program& forward, int64_t batch_size, const Strategy& strategy) {
  for (const OpView& op : OpsWith(forward, Trait::kAttention)) {
    const int64_t heads = op.Dims("Q")[2];
    // A model that folds its heads into the batch has one here, and is sharded by that batch.
    if (heads == 1 && op.Dims("Q")[0] > batch_size) continue;
    if (strategy.tp_mode == TensorMode::k1d) {
      Require(heads % strategy.tp == 0, "heads {} is not divisible by tp {}", heads, strategy.tp);
    }
    Require(heads % strategy.side() == 0,
            "heads {} is not divisible by {}, the side of the grid of tp {}", heads,
            strategy.side(), strategy.tp);
  }
}

// Whether the sequence is sharded in mirrored pieces.
bool CheckContext(const Program& forward, const Strategy& s) {
  const std::vector<OpView> attentions = OpsWith(forward, Trait::kAttention);
  Require(!attentions.empty(), "cp {} shards the sequence of attention, and the model has none",
          s.cp);
  const bool by_heads = s.cp_mode == ContextMode::kUlysses;
  const bool mirrored = !by_heads && std::ranges::any_of(attentions, [](const OpView& op) {
    return op.Bool("causal");
  });
  for (const OpView& op : attentions) {
    for (const int64_t length : {op.Dims("Q")[1], op.Dims("K")[1]}) {
      Require(length % s.cp == 0, "sequence {} is not divisible by cp {}", length, s.cp);
      Require(!mirrored || length % (2 * s.cp) == 0,
              "sequence {} is not divisible by 2 x cp {}, which balancing causal attention needs",
              length, s.cp);
    }
    Require(!op.Has("Mask") || op.Dims("Q")[1] > s.cp,
            "masked attention on a sequence of {} leaves too little for each rank of cp {}",
            op.Dims("Q")[1], s.cp);
    Require(!by_heads || op.Dims("Q")[2] % (s.cp * s.side()) == 0,
            "cp_mode=ulysses shards the heads, and heads {} is not divisible by cp {} x tp {}",
            op.Dims("Q")[2], s.cp, s.side());
  }
  return mirrored;
}

void CheckSequenceParallel(const Program& forward, const Strategy& s, int64_t samples) {
  if (s.sp == 0 || samples % s.tp == 0) return;
  const std::vector<OpView> attentions = OpsWith(forward, Trait::kAttention);
  Require(!attentions.empty(),
          "sp=1 needs tp {} to divide the {} sample(s) of a micro-batch, since the model has no "
          "attention",
          s.tp, samples);
  for (const OpView& op : attentions) {
    const int64_t length = op.Dims("Q")[1] / s.cp;
    Require(
        length % s.tp == 0,
        "sp=1 needs tp {} to divide a rank's sequence of {}, or the {} sample(s) of a micro-batch",
        s.tp, length, samples);
  }
}

void CheckExperts(const Program& forward, const Strategy& s) {
  if (s.ep == 1) return;
  const std::vector<OpView> layers = OpsWith(forward, Trait::kExpertMatmul);
  Require(!layers.empty(), "ep {} shards the experts of a mixture, and the model has none", s.ep);
  for (const OpView& op : layers)
    Require(op.Dims("W")[0] % s.ep == 0, "{} experts are not divisible by ep {}", op.Dims("W")[0],
            s.ep);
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
  if (strategy.cp > 1) axes.insert(axes.begin() + 1, {"cp", strategy.cp});
  // Hybrid sharding has copies of the whole mesh, which only all-reduce their gradients' shards.
  if (strategy.dp > strategy.zero_group())
    axes.insert(axes.begin(), {"dp_replicate", strategy.dp / strategy.zero_group()});
  return DeviceMesh(std::move(axes));
}

// The dp x cp ranks have other layouts too, as in Megatron-LM's parallel folding.
void Regroup(const Strategy& s, ParallelPlan& plan) {
  // Past the ids of the mesh's axes and of the pipeline's groups.
  constexpr int64_t kFirstGroup = int64_t{1} << 20;
  const int64_t ranks = s.zero_group() * s.cp;
  const char* const last = s.cp > 1 ? "cp" : "dp";
  if (s.ep > 1) {
    plan.expert_mesh = plan.mesh.Regrouped(
        "dp", last, {{"expert_dp", ranks / s.ep, kFirstGroup}, {"ep", s.ep, kFirstGroup + 1}});
  }
  if (s.zero > 0 || s.dp == 1 || s.cp == 1) return;
  plan.joint_group = kFirstGroup + 2;
  plan.joint_mesh = plan.mesh.Regrouped("dp", last, {{"dp_cp", ranks, plan.joint_group}});
  plan.joined_groups = {plan.mesh.Axis("dp").group_id, plan.mesh.Axis("cp").group_id};
}

WeightSharding WeightShardingOf(const Strategy& strategy, int64_t samples) {
  const TensorMode mode = strategy.tp_mode;
  if (mode == TensorMode::k1d) {
    return {.columns_for_shared_input = true,
            .sequence_parallel_samples = strategy.sp > 0 ? std::optional(samples) : std::nullopt};
  }
  // Between two pairs of layers, a 3D grid shards the samples.
  if (mode == TensorMode::k3d) return {.scatter_dimension = 0};
  return {
      .pairs_columns_with_rows = false, .scatter_dimension = -1, .gathers_again_in_backward = true};
}

AxisSharding ExpertAxis(const DeviceMesh& mesh, const DeviceMesh& expert_mesh) {
  AxisSharding experts{expert_mesh.Axis("ep"), AxisSharding::Kind::kExperts};
  for (const MeshAxis& axis : mesh.axes()) {
    if ((axis.name == "dp" || axis.name == "cp") && axis.size > 1)
      experts.regrouped_groups.push_back(axis.group_id);
  }
  if (const MeshAxis& replicas = expert_mesh.Axis("expert_dp"); replicas.size > 1)
    experts.replica_groups = {replicas.group_id};
  return experts;
}

std::vector<AxisSharding> PartitioningOf(const Strategy& strategy, const ParallelPlan& plan,
                                         const Model& model) {
  const DeviceMesh& mesh = plan.mesh;
  using enum AxisSharding::Kind;
  decltype(AxisSharding::annotations) by_samples;
  for (const ValueId feed : model.forward.feeds) {
    const Shape& shape = model.forward.type(feed).shape;
    if (!shape.empty() && shape[0] == model.batch_size)
      by_samples[model.forward.name(feed)] = Placement::Shard(0);
  }
  std::vector<AxisSharding> axes;
  for (const MeshAxis& axis : mesh.axes()) {
    if (axis.group_id < mesh.Axis("tp").group_id && axis.name != "cp")
      axes.push_back({axis, kData, by_samples});
  }
  const int64_t micro_batches = CountMicroBatches(strategy, model.batch_size);
  axes.push_back({MicroBatchAxis(micro_batches), kMicroBatch, by_samples});
  if (strategy.cp > 1)
    axes.push_back({mesh.Axis("cp"), kContext, {}, {}, CheckContext(model.forward, strategy)});
  if (plan.expert_mesh) axes.push_back(ExpertAxis(mesh, *plan.expert_mesh));
  const int64_t samples = model.batch_size / strategy.dp / micro_batches;
  CheckSequenceParallel(model.forward, strategy, samples);
  axes.push_back({mesh.Axis("tp"), kTensor, {}, WeightShardingOf(strategy, samples)});
  axes.push_back({mesh.Axis("tp_second"),
                  kTensor,
                  {},
                  WeightSharding{.starts_with_rows = true, .scatter_dimension = 0}});
  std::erase_if(axes, [](const MeshAxis& axis) { return axis.size == 1; });
  return axes;
}

// A grid's rows always shard the weights, and ZeRO then shards each row's shard. Nearer ranks come
// first, since they move more.
std::vector<ParameterSharding> ParameterShardingOf(const Strategy& strategy,
                                                   const ParallelPlan& plan) {
  ParameterSharding rows{plan.mesh.Axis("tp_row")};
  rows.reshards_after_forward = strategy.tp_mode != TensorMode::k3d;
  std::vector<ParameterSharding> axes = {rows};
  const auto add_zero = [&](const MeshAxis& axis, bool of_experts) {
    if (strategy.zero == 0) return;
    ParameterSharding& zero = axes.emplace_back(ParameterSharding{axis});
    zero.gathers_once = strategy.zero < 3;
    zero.reshards_after_forward = strategy.zero == 3;
    zero.scatters_after_accumulation = strategy.zero == 1;
    zero.of_dense = !of_experts;
    zero.of_experts = of_experts;
  };
  if (strategy.cp > 1) add_zero(plan.mesh.Axis("cp"), false);
  add_zero(plan.mesh.Axis("dp"), false);
  if (plan.expert_mesh) add_zero(plan.expert_mesh->Axis("expert_dp"), true);
  std::erase_if(axes, [](const MeshAxis& axis) { return axis.size == 1; });
  return axes;
}

void PlanPipeline(const Strategy& strategy, ParallelPlan& plan) {
  const PipelineShape shape = PipelineShapeOf(strategy, plan.micro_batches());
  plan.rank_of_stage.clear();
  for (int stage = 0; stage < shape.ranks * shape.chunks; ++stage)
    plan.rank_of_stage.push_back(stage % shape.ranks);
  plan.schedules = [shape](int64_t micro_batches) {
    return PipelineSchedules(shape, micro_batches);
  };
  plan.micro_batches_per_round = shape.round;
}

}  // namespace

int64_t CountMicroBatches(const Strategy& strategy, int64_t batch_size) {
  Require(batch_size % strategy.dp == 0, "batch size {} is not divisible by dp {}", batch_size,
          strategy.dp);
  const int64_t share = batch_size / strategy.dp;
  const int64_t at_once = strategy.micro_batch > 0 ? strategy.micro_batch : share;
  Require(share % at_once == 0, "a replica's batch of {} is not divisible by micro_batch {}", share,
          at_once);
  const int64_t side = strategy.tp_mode == TensorMode::k1d ? 1 : strategy.side();
  const int64_t shards =
      strategy.tp_depth * side * (strategy.tp_mode == TensorMode::k3d ? side : 1);
  Require(at_once % shards == 0,
          "the grid of tp {} shards a batch {} ways, and a replica takes {} sample(s) at a time",
          strategy.tp, shards, at_once);
  return share / at_once;
}

PipelineShape PipelineShapeOf(const Strategy& strategy, int64_t micro_batches) {
  return {.ranks = static_cast<int>(strategy.pp),
          .chunks = static_cast<int>(strategy.vpp),
          .defers_weight_gradients = strategy.schedule == Strategy::Pipeline::kZeroBubble,
          .round = strategy.vpp > 1 ? RoundOfInterleaving(strategy.pp, micro_batches) : 1};
}

ParallelPlan CompileStrategy(const Strategy& strategy, const Model& model) {
  CheckKeys(strategy);
  ParallelPlan plan{.mesh = MeshOf(strategy),
                    .offload = strategy.offload,
                    .recomputation = strategy.recompute,
                    .context_mode = strategy.cp_mode,
                    .expert_capacity = strategy.ep_capacity,
                    .precision = strategy.precision,
                    .reduce_dtype = strategy.reduce_dtype};
  plan.decomposes_norms = plan.mesh.Axis("tp_row").size > 1;
  Regroup(strategy, plan);
  plan.partitioning = PartitioningOf(strategy, plan, model);
  plan.parameter_sharding = ParameterShardingOf(strategy, plan);
  PlanPipeline(strategy, plan);
  CheckHeads(model.forward, model.batch_size, strategy);
  CheckExperts(model.forward, strategy);
  return plan;
}

}  // namespace shakedown
