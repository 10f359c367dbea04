// Turns a model's forward program and a parallel plan into the SPMD programs that the ranks run. It
// adds the backward pass and the optimizer, partitions the result along each mesh axis, and splits
// it into pipeline stages. docs/architecture.md lists the passes, none of which knows a model.

#pragma once

#include "graph/passes/pass_manager.h"
#include "tuner/format/sharding_spec.h"
#include "tuner/models/model.h"
#include "tuner/parallel/blocks.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

// The SPMD programs that all ranks in one pipeline rank's mesh run.
struct RankProgram {
  Program startup;
  // Its one output, if it has any, is the loss.
  Program main;
  // Empty where the program runs as it stands.
  Schedule schedule;
};

// A model's training under a plan. The programs point into the registry.
struct ParallelProgram {
  ParallelPlan plan;
  // By pipeline rank.
  std::vector<RankProgram> programs;
  // The pipeline ranks in the process group `plan.first_pipeline_group() + i`. The first has all.
  std::vector<std::vector<int>> pipeline_groups;
  ShardingSpecs shardings;
  // One step on the global batch, with no variable sharded.
  Program global_step;
  // What `recompute=auto` chose, in words. Empty if that is nothing.
  std::string recomputed;
  // By how much a rank is over the memory limit all the same.
  int64_t excess_bytes = 0;

  // The process groups of a global rank.
  GroupMap GroupsOf(int rank) const;
};

// A step that is partitioned along every axis, and still has all its stages and activations.
struct PartitionedStep {
  Program startup;
  Program global;
  Program main;
  ShardingSpecs shardings;
  BlockBoundaries boundaries;
};

// The first passes of Parallelize, and those that follow until the stages go to their ranks.
// `dropped` marks the values to recompute.
PartitionedStep PartitionStep(const Model& model, const Recipe& recipe, const ParallelPlan& plan,
                              const OpRegistry& registry, const PassObserver& observer = {});
Program LowerStep(Program main, const std::vector<bool>& dropped, const ParallelPlan& plan,
                  const OpRegistry& registry, ShardingSpecs& shardings,
                  const PassObserver& observer = {});

// What automatic recomputation must fit into.
struct MemoryLimit {
  int64_t bytes = 0;
  // What each of these pipeline ranks needs.
  std::function<Ints(const ParallelProgram&, const std::vector<int>& pipeline_ranks)> bytes_of;
};

// Refuses a plan that cannot apply, with the numbers. `registry` must have the interim ops. Only
// automatic recomputation needs `limit`. Where nothing fits that, it recomputes all that it can.
ParallelProgram Parallelize(const Model& model, const Recipe& recipe, ParallelPlan plan_to_apply,
                            const OpRegistry& registry, const PassObserver& observer = {},
                            const MemoryLimit& limit = {});

}  // namespace shakedown
