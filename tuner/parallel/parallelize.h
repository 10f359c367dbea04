#pragma once

#include <set>

#include "tuner/format/sharding_spec.h"
#include "tuner/models/model.h"
#include "tuner/parallel/mesh.h"
#include "tuner/parallel/unroll.h"

namespace shakedown {

// What the ranks of one stage run.
struct StageProgram {
  Program startup;
  // Its one output, if it has any, is the loss.
  Program main;
  // Empty where the program runs as it stands.
  Schedule schedule;
  // Parameters that an earlier stage has too.
  Strings tied;
};

// A model's training under a strategy. The programs point into the registry.
struct ParallelProgram {
  Mesh mesh;
  std::vector<StageProgram> stages;
  // As in Mesh::GroupsOf.
  std::vector<std::vector<int>> stage_groups;
  ShardingSpecs shardings;
  std::set<std::string> on_host;
  // One step on the global batch, with all its variables whole.
  Program global_step;
};

// Refuses tensor parallelism that does not divide the attention heads. Divide calls it.
void CheckHeads(const Program& forward, const Strategy& strategy);

// Refuses a strategy that cannot apply, with the numbers. `registry` must have the interim ops.
ParallelProgram Parallelize(const Model& model, const Recipe& recipe, const Strategy& strategy,
                            const OpRegistry& registry);

}  // namespace shakedown
