#pragma once

#include "tuner/parallel/op_sharding.h"

namespace shakedown {

// How a program is sharded along one mesh axis.
struct AxisPlan {
  // By op: a label of its sharding rule, kReplicatedLabel or kOnPartialSums.
  std::vector<Label> labels;
  // By value. Where it differs from what the op's label gives, the value is resharded right after
  // the op.
  std::vector<Placement> placements;
};

// Propagates shardings from the axis's annotations, and from the layers whose weights it shards.
// Each op follows its sharded inputs, and a variable takes the placement that its first user needs.
AxisPlan Propagate(const Program& program, const AxisSharding& axis);

}  // namespace shakedown
