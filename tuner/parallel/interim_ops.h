#pragma once

#include "graph/builder.h"
#include "tuner/format/sharding_spec.h"

namespace shakedown {

// Ops that exist only between the parallel passes:
//
//   use_parameter       X, for one stage. All that the stage does with a parameter goes through
//   this. use_parameter_grad  That stage's gradient of X, still to be summed over the attribute
//   `groups`. all_gather_dim, reduce_scatter_dim, all_to_all_dim
//                       Reshards along any dimension. They have `ring_id`, `parts`, and one or both
//                       of the dimensions `join` and `split`.
constexpr const char* kUseParameter = "use_parameter";

OpRegistry WithInterimOps(OpRegistry registry);

// Rewrites the last three as collectives on contiguous tensors, with transposes where they need
// them.
Program ExpandReshards(Program program, const OpRegistry& registry);

// These two give `value` itself if the dimension has that size already.
ValueId PaddedTo(Builder& builder, ValueId value, int dimension, int64_t size);
ValueId TrimmedTo(Builder& builder, ValueId value, int dimension, int64_t size);
// This rank's part.
ValueId EmitLocalShard(Builder& builder, ValueId value, const DimShard& shard);

}  // namespace shakedown
