#pragma once

#include "comm/group_map.h"
#include "graph/op_view.h"
#include "tuner/cost/hardware.h"

namespace shakedown {

// For an op that is no collective.
double SecondsOf(const OpView& op, const Hardware& hardware);

// Around a ring of these ranks, in which each receives `bytes` over `hops` hops.
double SecondsOfRingAlgorithm(double bytes, double hops, const std::vector<int>& members,
                              const Hardware& hardware);

// When a program would end, if every peer were as ready as this rank.
double SecondsOf(const Program& program, const GroupMap& groups, const Hardware& hardware);

}  // namespace shakedown
