// The passes for data parallelism, ZeRO/FSDP and offload. They settle where parameters, gradients
// and the optimizer's state live, and how they move.

#pragma once

#include "graph/program.h"
#include "tuner/format/sharding_spec.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

// A collective is efficient from a few megabytes on. Small models get smaller buckets, so that the
// buckets in flight stay a small share of the memory.
constexpr int64_t kMostBucketBytes = 25 << 20;
constexpr int64_t kLeastBuckets = 16;

// Replaces use_parameter and its gradient. Gradients are reduced in buckets while the backward pass
// runs, as in DDP. Sharded or offloaded parameters are unsharded in chunks before their first use,
// and the optimizer updates flat shards. The specs in `shardings` are extended with those shards.
Program ShardParameters(const Program& program, const OpRegistry& registry,
                        const ParallelPlan& plan, ShardingSpecs& shardings);

// Frees unsharded parameters after the forward pass where the plan says so, and has the backward
// pass unshard them again.
Program ReshardAfterForward(Program program, const OpRegistry& registry, const ParallelPlan& plan);

// Sets `on_host` on the optimizer's state, and under Offload::kAll on the updated parameters too.
void MarkOffloaded(Program& program, Offload offload);

}  // namespace shakedown
