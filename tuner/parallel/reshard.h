// Emits the ops that change how the ranks of one mesh axis hold a value, and gives a random
// op the draws of its shard.

#pragma once

#include "graph/builder.h"
#include "tuner/format/sharding_spec.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

// `global` is always the shape before the axis shards it.
DimShard ShardOf(const AxisSharding& axis, const Shape& global, Placement placement);

ValueId EmitReshard(Builder& builder, const AxisSharding& axis, ValueId value, const Shape& global,
                    Placement from, Placement to);

// The shape of the tensor whose elements number a random op's draws in the serial program.
Shape GlobalShapeOfDraws(const OpView& op);
// With these attributes each rank draws its own shard of the op's random numbers.
Attributes ShardOfDraws(const OpView& op, const AxisSharding& axis, Placement placement);

}  // namespace shakedown
