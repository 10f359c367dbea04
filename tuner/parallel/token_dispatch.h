// The passes of expert parallelism that move tokens to their experts and back.
//
// A dispatch buffer has a fixed number of slots for each token, and so the shape [..., slots,
// features] where its tokens have [..., choices, features]. Its rows are in no order of the tokens,
// but it can be differentiated, and sharded along any other axis, as if they were.

#pragma once

#include "graph/program.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

// Adds the interim ops route_choices, dispatch_tokens and combine_tokens.
void DefineTokenExchange(OpRegistry& registry);

// Has each expert_matmul of a forward program, and the ops between those of one mixture, work on
// dispatch buffers. For `capacity` see ParallelPlan::expert_capacity.
Program DispatchTokens(const Program& forward, const OpRegistry& registry, const MeshAxis& axis,
                       double capacity);

// Writes the interim ops out as route_tokens, lookups and all-to-alls.
Program ExpandTokenExchange(const Program& program, const OpRegistry& registry,
                            const MeshAxis& axis);

}  // namespace shakedown
