#pragma once

#include "tuner/parallel/op_sharding.h"

namespace shakedown {

// How a program runs along one axis.
struct AxisPlan {
  // By op: a label, kWhole or kOnPartialSums.
  std::vector<char> labels;
  // By value. It may differ from what its op's label gives, and is then converted at once.
  std::vector<Placement> placements;
};

// Starts from the axis's annotations, and from the layers whose weights it shards. From there each
// op follows its sharded inputs, and a variable is placed as its first user wants it.
AxisPlan Propagate(const Program& program, const AxisSharding& axis);

}  // namespace shakedown
