#pragma once

#include "graph/builder.h"
#include "tuner/format/sharding_spec.h"

namespace shakedown {

// Ops that exist only between the passes that divide a program:
//
//   use_parameter    X, for one stage. All that the stage does with a parameter goes through this.
//   use_parameter_grad  that stage's gradient of X, still to be summed over the attribute `rings`.
//   gather_along, scatter_along, exchange_along  all-gather, reduce-scatter and all-to-all, on any
//                    dimension. They have `ring_id`, `parts`, and one or both of `join` and
//                    `split`.
constexpr const char* kUseParameter = "use_parameter";
constexpr const char* kParameterGradient = "use_parameter_grad";

OpRegistry WithInterimOps(OpRegistry registry);

// Rewrites the last three as collectives on whole runs of bytes, with transposes where they need
// them.
Program ExpandReshards(const Program& program, const OpRegistry& registry);

// These two give `value` itself if the dimension has that size already.
ValueId PaddedTo(Builder& builder, ValueId value, int dimension, int64_t size);
ValueId TrimmedTo(Builder& builder, ValueId value, int dimension, int64_t size);
// This rank's part.
ValueId EmitLocalShard(Builder& builder, ValueId value, const DimShard& shard);

}  // namespace shakedown
