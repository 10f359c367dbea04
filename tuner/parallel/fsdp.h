#pragma once

#include <set>

#include "graph/program.h"
#include "tuner/format/sharding_spec.h"
#include "tuner/parallel/mesh.h"

namespace shakedown {

struct DividedState {
  Program program;
  // The variables to keep on the host.
  std::set<std::string> on_host;
};

// Settles where parameters, gradients and the optimizer's state live, and how they move: gradients
// are summed in buckets while backward runs, and sharded or offloaded parameters are fetched in
// chunks, one ahead of their use. It replaces use_parameter and its gradient.
DividedState DivideState(const Program& program, const OpRegistry& registry,
                         const Strategy& strategy, const Mesh& mesh, ShardingSpecs& shardings);

}  // namespace shakedown
