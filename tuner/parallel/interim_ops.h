// Defines the ops that exist only between the parallel passes, and helpers that pad, trim and shard
// values. The passes need a registry from WithInterimOps. These ops have no kernels, so
// ShardParameters and ExpandReshards must replace them before a program runs.

#pragma once

#include "graph/builder.h"
#include "tuner/format/sharding_spec.h"

namespace shakedown {

// The interim ops:
//
// - use_parameter is the parameter X as one stage sees it. All of that stage's uses go through it.
// - use_parameter_grad is that stage's gradient of X, which is still partial along the process
//   groups in its attribute `groups`.
// - all_gather_dim, reduce_scatter_dim and all_to_all_dim reshard along any dimension. They have
//   `ring_id`, `parts`, and one or both of the dimensions `join` and `split`.
// - token_dispatch.h has those of expert parallelism.
constexpr const char* kUseParameter = "use_parameter";

OpRegistry WithInterimOps(OpRegistry registry);

// Rewrites the three reshard ops as collectives on contiguous tensors, with transposes where they
// need them.
Program ExpandReshards(Program program, const OpRegistry& registry);

// These two give `value` itself if the dimension has that size already.
ValueId PaddedTo(Builder& builder, ValueId value, int dimension, int64_t size);
ValueId TrimmedTo(Builder& builder, ValueId value, int dimension, int64_t size);
// Takes this rank's shard of a replicated value, with no communication.
ValueId EmitLocalShard(Builder& builder, ValueId value, const DimShard& shard);

}  // namespace shakedown
