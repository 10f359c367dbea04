#pragma once

#include "graph/program.h"
#include "tuner/format/sharding_spec.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

// Partitions a program along one axis, as Propagate plans it, and reshards wherever a value is not
// placed as its user needs it. All ranks run the result, and learn their coordinates when they bind
// it. Outputs end up replicated. The specs in `shardings` are extended with this axis.
//
// Partitioning the result again, along another axis, shards the shards further.
Program Partition(const Program& program, const OpRegistry& registry, const AxisSharding& axis,
                  ShardingSpecs& shardings);

}  // namespace shakedown
