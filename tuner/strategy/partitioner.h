#pragma once

#include "graph/program.h"
#include "tuner/strategy/placement.h"

namespace shakedown {

// One axis of the device mesh.
struct MeshAxis {
  int64_t ring_id = 0;
  int64_t size = 1;
};

struct PartitionedProgram {
  // All ranks of the axis run this one program; each learns its place when it binds.
  Program program;
  Placements placements;
};

// Divides a program for the global batch among the ranks of an axis. `seeds` place the feeds; from
// there placements follow the ops' labels, and partial sums are all-reduced where they are needed
// whole. Outputs and state end up replicated. An op that would need a split input gathered, or a
// replicated one split, is an UnimplementedError.
PartitionedProgram Partition(const Program& global, const OpRegistry& registry, MeshAxis axis,
                             const Placements& seeds);

}  // namespace shakedown
