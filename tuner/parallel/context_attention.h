#pragma once

#include "graph/program.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

// The partitioner leaves attention, and its gradient, on each rank's shard of the sequence. This
// writes out what the ranks exchange, and the blocks that each of them computes:
//
// - kAllGather gathers K and V, in the backward pass again, and reduce-scatters their gradients.
// - kRing passes K and V from rank to rank while it computes, and merges the blocks' results by
//   their log-sum-exps (Liu et al., "Ring Attention").
// - kUlysses turns shards of the sequence into shards of the heads and back, with all-to-alls
// (Jacobs
//   et al., "DeepSpeed Ulysses").
Program ExpandContextAttention(const Program& program, const OpRegistry& registry,
                               const AxisSharding& axis, ContextMode mode);

}  // namespace shakedown
