#pragma once

#include "graph/program.h"
#include "tuner/format/sharding_spec.h"
#include "tuner/parallel/mesh.h"

namespace shakedown {

// Divides a program among the ranks of one axis, as Propagate plans it, with a collective wherever
// a value is not placed as its user needs it. All ranks run the result, and learn their place when
// they bind it. Outputs end up whole. The cuts are added to `layouts`, for the variables listed
// there.
//
// Dividing the result again, along another axis, splits the parts further.
Program Partition(const Program& program, const OpRegistry& registry, const MeshAxis& axis,
                  int64_t batch_rows, ShardingSpecs& shardings);

}  // namespace shakedown
