#include "tuner/parallel/parallelize.h"

#include <algorithm>
#include <unordered_set>

#include "graph/passes/rewriter.h"
#include "graph/passes/subprogram.h"
#include "tuner/parallel/forward_passes.h"
#include "tuner/parallel/fsdp.h"
#include "tuner/parallel/interim_ops.h"
#include "tuner/parallel/partitioner.h"
#include "tuner/parallel/pipeline_stages.h"
#include "tuner/parallel/recompute.h"
#include "tuner/parallel/training_step.h"

namespace shakedown {
namespace {

// Makes each variable whole, as the serial run does, and cuts it at once.
Program ShardStartup(const Program& startup, const OpRegistry& registry,
                     const ShardingSpecs& shardings) {
  std::map<ValueId, const ShardingSpec*> to_cut;
  for (const State& state : startup.state) {
    const auto sharding = shardings.find(state.name);
    if (sharding != shardings.end() && !sharding->second.shards.empty())
      to_cut[state.out] = &sharding->second;
  }
  Rewriter rewriter(registry, startup);
  std::map<ValueId, ValueId> parts;
  const auto copy_and_cut = [&](const Op& op) {
    rewriter.Copy(op);
    for (const ValueId output : Flatten(op.outputs)) {
      if (!to_cut.contains(output)) continue;
      ValueId& part = parts[output] = rewriter.Mapped(output);
      for (const DimShard& shard : to_cut[output]->shards)
        part = EmitLocalShard(rewriter.builder(), part, shard);
    }
  };
  return rewriter.Run(copy_and_cut, [&] {
    for (const auto& [global, part] : parts) rewriter.Replace(global, part);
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

// Returns the global step, and the checkpoints in it.
StagedProgram GlobalStep(const Model& model, const Recipe& recipe, const Strategy& strategy,
                         const OpRegistry& registry, Program& startup) {
  const bool splits_features = strategy.tp_mode != Strategy::TensorMode::k1d && strategy.side() > 1;
  StagedProgram staged =
      AssignStages(splits_features ? DecomposeNorms(model.forward, registry) : model.forward,
                   registry, strategy);
  if (strategy.precision != DType::kFloat32) {
    staged.program = Autocast(staged.program, registry, strategy.precision);
  }
  AppendTraining(startup, staged.program, model.update, recipe,
                 strategy.precision == DType::kFloat16, registry);
  return staged;
}

}  // namespace

void CheckHeads(const Program& forward, const Strategy& strategy) {
  for (const Op& op : forward.ops) {
    if (op.def->name != "scaled_dot_product_attention") continue;
    const int64_t heads = OpView(forward, op).Dims("Q")[2];
    if (strategy.tp_mode == Strategy::TensorMode::k1d) {
      Require(heads % strategy.tp == 0, "heads {} is not divisible by tp {}", heads, strategy.tp);
    }
    Require(heads % strategy.side() == 0,
            "heads {} is not divisible by {}, the side of the grid of tp {}", heads,
            strategy.side(), strategy.tp);
  }
}

ParallelProgram Parallelize(const Model& model, const Recipe& recipe, const Strategy& strategy,
                            const OpRegistry& registry) {
  ParallelProgram parallel{Mesh(strategy, model.batch_size)};
  const Mesh& mesh = parallel.mesh;
  CheckHeads(model.forward, strategy);
  Program startup = model.startup;
  auto [step, checkpoints] = GlobalStep(model, recipe, strategy, registry, startup);
  parallel.global_step = step;

  ShardingSpecs& shardings = parallel.shardings;
  for (const Value& value : step.values) shardings[value.name] = {value.type.shape};
  int64_t batch_rows = model.batch_size;
  for (const MeshAxis& axis : mesh.axes()) {
    step = Partition(step, registry, axis, batch_rows, shardings);
    if (axis.style == AxisStyle::kBatch) batch_rows /= axis.size;
  }
  if (strategy.recompute > 0)
    step = Rematerialize(step, registry, BetweenCheckpoints(step, checkpoints));
  DividedState divided = DivideState(step, registry, strategy, mesh, shardings);
  parallel.on_host = std::move(divided.on_host);
  std::erase_if(shardings, [](const auto& entry) {
    return entry.second.shards.empty() && entry.second.partial_groups.empty();
  });

  const auto count = static_cast<int>(strategy.pp);
  Stages stages = SplitStages(ExpandReshards(divided.program, registry), registry, count);
  parallel.stage_groups = std::move(stages.group_ids);
  startup = ShardStartup(startup, registry, shardings);
  std::unordered_set<std::string> seen;
  for (int index = 0; index < count; ++index) {
    StageProgram& stage = parallel.stages.emplace_back();
    stage.main = std::move(stages.programs[index]);
    stage.startup = StartupFor(stage.main, startup);
    if (count > 1 || mesh.micro_batches() > 1) {
      RequireWithinStepLimit(stage.main, mesh.micro_batches());
      stage.schedule = OneForwardOneBackward(index, count, mesh.micro_batches());
    }
    for (const State& state : stage.main.state) {
      if (state.is_parameter && !seen.insert(state.name).second) stage.tied.push_back(state.name);
    }
  }
  return parallel;
}

}  // namespace shakedown
