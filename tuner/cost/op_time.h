// The cost model: it predicts the seconds that an op, a collective or a rank's program takes on
// given hardware. An op is bound by its FLOPs or by its memory traffic, and a collective by latency
// and bandwidth. It runs nothing, and it does not model waiting for slower peers.

#pragma once

#include "comm/group_map.h"
#include "graph/op_view.h"
#include "tuner/cost/hardware.h"

namespace shakedown {

// For an op that is no collective.
double SecondsOf(const OpView& op, const Hardware& hardware);

// For a ring algorithm over these ranks, in which each receives `bytes` over `hops` hops.
double SecondsOfRingAlgorithm(double bytes, double hops, const std::vector<int>& members,
                              const Hardware& hardware);

// When a program would end, if every peer were as ready as this rank.
double SecondsOf(const Program& program, const GroupMap& groups, const Hardware& hardware);

}  // namespace shakedown
