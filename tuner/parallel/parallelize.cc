#include "tuner/parallel/parallelize.h"

#include <algorithm>
#include <unordered_set>

#include <set>
#include "graph/passes/rewriter.h"
#include "graph/passes/simplify.h"
#include "graph/passes/subprogram.h"
#include "tuner/parallel/context_attention.h"
#include "tuner/parallel/forward_passes.h"
#include "tuner/parallel/fsdp.h"
#include "tuner/parallel/interim_ops.h"
#include "tuner/parallel/partitioner.h"
#include "tuner/parallel/pipeline_stages.h"
#include "tuner/parallel/prefetch.h"
#include "tuner/parallel/recompute.h"
#include "tuner/parallel/recompute_choices.h"
#include "tuner/parallel/token_dispatch.h"
#include "tuner/parallel/training_step.h"
#include "tuner/parallel/unroll.h"

namespace shakedown {
namespace {

// Initializes each variable in full, as the serial run does, and then takes this rank's shard.
Program ShardStartup(const Program& startup, const OpRegistry& registry,
                     const ShardingSpecs& shardings) {
  std::map<ValueId, const ShardingSpec*> to_shard;
  for (const State& state : startup.state) {
    const auto sharding = shardings.find(state.name);
    if (sharding != shardings.end() && !sharding->second.shards.empty())
      to_shard[state.out] = &sharding->second;
  }
  Rewriter rewriter(registry, startup);
  std::map<ValueId, ValueId> local_shards;
  const auto copy_and_shard = [&](const Op& op) {
    rewriter.Copy(op);
    for (const ValueId output : Flatten(op.outputs)) {
      if (!to_shard.contains(output)) continue;
      ValueId& local = local_shards[output] = rewriter.Mapped(output);
      for (const DimShard& shard : to_shard[output]->shards)
        local = EmitLocalShard(rewriter.builder(), local, shard);
    }
  };
  return rewriter.Run(copy_and_shard, [&] {
    for (const auto& [global, local] : local_shards) rewriter.Replace(global, local);
  });
}

Program StartupFor(const Program& main, const Program& startup) {
  std::unordered_set<std::string_view> names;
  for (const State& state : main.state) names.insert(state.name);
  Program own = startup;
  std::erase_if(own.state, [&](const State& state) { return !names.contains(state.name); });
  Values roots;
  for (const State& state : own.state) roots.push_back(state.last());
  return Subprogram(own, NeededOps(own, roots), {});
}

// The passes from the forward program to one step on the global batch.
void AddGlobalPasses(PassManager& passes, const Model& model, const Recipe& recipe,
                     const ParallelPlan& plan, const OpRegistry& registry, Program& startup,
                     BlockBoundaries& boundaries) {
  if (plan.decomposes_norms)
    passes.Add("decompose_norms",
               [&](const Program& program) { return DecomposeNorms(program, registry); });
  int64_t head_shards = 1;
  for (const AxisSharding& axis : plan.partitioning) {
    if (axis.weights) head_shards = std::max(head_shards, axis.size);
  }
  if (plan.context_mode == ContextMode::kUlysses)
    head_shards *= plan.AxisOf(AxisSharding::Kind::kContext)->size;
  if (std::ranges::any_of(model.forward.ops, [&](const Op& op) {
        return HasTooFewKeyHeads({model.forward, op}, head_shards);
      })) {
    passes.Add("repeat_key_heads", [&registry, head_shards](const Program& program) {
      return RepeatKeyHeads(program, registry, head_shards);
    });
  }
  passes.Add("assign_stages", [&](const Program& program) {
    return plan.has_given_stages
               ? KeepStages(program, registry, boundaries)
               : AssignStages(program, registry, std::ssize(plan.rank_of_stage), boundaries);
  });
  if (plan.precision != DType::kFloat32)
    passes.Add("autocast",
               [&](const Program& program) { return Autocast(program, registry, plan.precision); });
  if (const AxisSharding* const experts = plan.AxisOf(AxisSharding::Kind::kExperts)) {
    passes.Add("dispatch_tokens", [&, experts](const Program& program) {
      return DispatchTokens(program, registry, *experts, plan.expert_capacity);
    });
  }
  if (!model.trains) return;
  passes.Add("backward_and_optimizer", [&](Program program) {
    AppendTraining(startup, program, model.update, recipe, plan.precision == DType::kFloat16,
                   registry);
    return program;
  });
}

// The passes from the partitioned step to one SPMD program that holds all stages.
void AddLoweringPasses(PassManager& passes, const ParallelPlan& plan, const OpRegistry& registry,
                       const std::vector<bool>& dropped, ShardingSpecs& shardings) {
  if (std::ranges::count(dropped, true) > 0) {
    passes.Add("recompute",
               [&](const Program& program) { return Rematerialize(program, registry, dropped); });
  }
  if (const AxisSharding* const context = plan.AxisOf(AxisSharding::Kind::kContext)) {
    passes.Add("context_attention", [&, context](const Program& program) {
      return ExpandContextAttention(program, registry, *context, plan.context_mode);
    });
  }
  if (const AxisSharding* const experts = plan.AxisOf(AxisSharding::Kind::kExperts)) {
    passes.Add("token_exchange", [&, experts](const Program& program) {
      return ExpandTokenExchange(program, registry, *experts);
    });
  }
  passes.Add("fsdp", [&](const Program& program) {
    return ShardParameters(program, registry, plan, shardings);
  });
  if (!plan.parameter_sharding.empty() || plan.offload == Offload::kAll) {
    passes.Add("reshard_after_forward", [&](Program program) {
      return ReshardAfterForward(std::move(program), registry, plan);
    });
    passes.Add("prefetch", Prefetch);
  }
  passes.Add("expand_reshards",
             [&](Program program) { return ExpandReshards(std::move(program), registry); });
  passes.Add("simplify", [](Program program) {
    // Elsewhere a shared result would keep an activation alive for longer.
    const auto in_optimizer = [](const Op& op) { return op.role == Role::kOptimize; };
    return EliminateDeadCode(EliminateCommonSubexpressions(std::move(program), in_optimizer));
  });
}

void RequireSoundPipeline(const ParallelPlan& plan) {
  Require(!plan.rank_of_stage.empty() && std::ranges::min(plan.rank_of_stage) == 0 &&
              std::ssize(std::set(plan.rank_of_stage.begin(), plan.rank_of_stage.end())) ==
                  plan.pipeline_ranks(),
          "every pipeline rank, from 0 on, must hold a stage");
  Require(plan.schedules || (plan.rank_of_stage.size() == 1 && plan.micro_batches() == 1),
          "a plan with several stages or micro-batches needs a schedule");
}

// Fills in the ranks' programs, their groups and the sharding specs.
void Lower(PartitionedStep step, const std::vector<bool>& dropped, const OpRegistry& registry,
           const PassObserver& observer, ParallelProgram& result) {
  const ParallelPlan& plan = result.plan;
  result.shardings = std::move(step.shardings);
  const PassManager passes(observer, plan.verifies);
  PipelinePrograms pipeline = SplitPipeline(
      LowerStep(std::move(step.main), dropped, plan, registry, result.shardings, observer),
      registry, plan.rank_of_stage, plan.first_pipeline_group());
  result.pipeline_groups = std::move(pipeline.groups);
  std::erase_if(result.shardings, [](const auto& entry) {
    return entry.second.shards.empty() && entry.second.partial_groups.empty();
  });

  const Program startup = ShardStartup(step.startup, registry, result.shardings);
  const bool has_schedule = plan.rank_of_stage.size() > 1 || plan.micro_batches() > 1;
  std::unordered_set<std::string> seen;
  result.programs.clear();
  for (int rank = 0; rank < plan.pipeline_ranks(); ++rank) {
    RankProgram& own = result.programs.emplace_back();
    own.main = std::move(pipeline.programs[rank]);
    MarkOffloaded(own.main, plan.offload);
    for (State& state : own.main.state)
      state.is_tied_copy = state.is_parameter && !seen.insert(state.name).second;
    own.startup = StartupFor(own.main, startup);
    passes.Check(fmt::format("pipeline_rank{}", rank), own.main);
    passes.Check(fmt::format("startup_rank{}", rank), own.startup);
    if (has_schedule) RequireWithinStepLimit(own.main, plan.micro_batches());
  }
  if (!has_schedule) return;
  for (size_t rank = 0; Schedule & schedule : plan.schedules(plan.micro_batches()))
    result.programs[rank++].schedule = std::move(schedule);
}

}  // namespace

GroupMap ParallelProgram::GroupsOf(int rank) const {
  GroupMap groups = plan.mesh.GroupsOf(rank);
  for (const std::optional<DeviceMesh>* const other : {&plan.expert_mesh, &plan.joint_mesh}) {
    if (*other) groups.merge((*other)->GroupsOf(rank));
  }
  const int size = plan.mesh.size();
  for (int i = 0; i < std::ssize(pipeline_groups); ++i) {
    if (std::ranges::count(pipeline_groups[i], rank / size) == 0) continue;
    for (const int member : pipeline_groups[i])
      groups[plan.first_pipeline_group() + i].push_back(member * size + rank % size);
  }
  return groups;
}

PartitionedStep PartitionStep(const Model& model, const Recipe& recipe, const ParallelPlan& plan,
                              const OpRegistry& registry, const PassObserver& observer) {
  PartitionedStep step{model.startup};
  PassManager global_passes(observer, plan.verifies);
  global_passes.Check("input", model.forward);
  AddGlobalPasses(global_passes, model, recipe, plan, registry, step.startup, step.boundaries);
  step.global = global_passes.Run(model.forward);
  for (const Value& value : step.global.values) step.shardings[value.name] = {value.type.shape};

  PassManager partitioning(observer, plan.verifies);
  for (const AxisSharding& axis : plan.partitioning) {
    partitioning.Add("partition_" + axis.name, [&](const Program& program) {
      return Partition(program, registry, axis, step.shardings);
    });
  }
  step.main = partitioning.Run(step.global);
  return step;
}

Program LowerStep(Program main, const std::vector<bool>& dropped, const ParallelPlan& plan,
                  const OpRegistry& registry, ShardingSpecs& shardings,
                  const PassObserver& observer) {
  PassManager passes(observer, plan.verifies);
  AddLoweringPasses(passes, plan, registry, dropped, shardings);
  return passes.Run(std::move(main));
}

ParallelProgram Parallelize(const Model& model, const Recipe& recipe, ParallelPlan plan_to_apply,
                            const OpRegistry& registry, const PassObserver& observer,
                            const MemoryLimit& limit) {
  ParallelProgram result{std::move(plan_to_apply)};
  const ParallelPlan& plan = result.plan;
  RequireSoundPipeline(plan);

  PartitionedStep step = PartitionStep(model, recipe, plan, registry, observer);
  result.global_step = std::exchange(step.global, {});
  const RecomputeChoices choices(step.main, step.boundaries, plan);
  RecomputeChoices::Choice choice = choices.For(plan.recomputation);
  if (plan.recomputation.kind == Recomputation::Kind::kAuto) {
    Require(static_cast<bool>(limit.bytes_of), "recompute=auto needs a memory limit");
    std::vector<std::vector<double>> savings(plan.pipeline_ranks());
    for (int rank = 0; rank < plan.pipeline_ranks(); ++rank)
      savings[rank] = choices.SavingsOf(rank);
    std::vector<int> lowered;
    const std::vector<int> found = LowestRungsThatFit(
        savings, [&](const std::vector<int>& rungs, const std::vector<int>& ranks) {
          Lower(step, choices.Dropped(choices.OnRungs(lowered = rungs)), registry, {}, result);
          Ints excess = limit.bytes_of(result, ranks);
          for (int64_t& bytes : excess) bytes -= limit.bytes;
          result.excess_bytes = std::ranges::max(excess);
          return excess;
        });
    choice = choices.OnRungs(found);
    result.recomputed = Describe(choice);
    if (lowered != found) result.excess_bytes = 0;
    if (lowered == found && !observer) return result;
  }
  const std::vector<bool> dropped = choices.Dropped(choice);
  Lower(std::move(step), dropped, registry, observer, result);
  return result;
}

}  // namespace shakedown
