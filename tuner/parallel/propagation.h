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

// An axis that splits the batch starts from the feeds that have `batch_rows` rows. Any other starts
// from the matmuls with a weight, which it splits in its style. From there each op follows its
// split inputs, and a variable is placed as its first user wants it.
AxisPlan Propagate(const Program& program, const MeshAxis& axis, int64_t batch_rows);

}  // namespace shakedown
