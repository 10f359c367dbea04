// Predicts the seconds that one op or one collective takes on given hardware, from the curves in
// its description. It runs nothing.

#pragma once

#include "graph/op_view.h"
#include "tuner/cost/hardware.h"

namespace shakedown {

// For an op that is no collective.
double SecondsOf(const OpView& op, const Hardware& hardware);

// A process group whose members are `stride` ranks apart. All groups of its kind communicate at
// once, and so share each node's network.
struct GroupShape {
  int64_t members = 1;
  int64_t stride = 1;
};

enum class CollectiveKind { kAllReduce, kGatherOrScatter, kAllToAll, kPointToPoint };

// `bytes` are those that a rank receives, as BytesReceived counts them.
double SecondsOfCollective(CollectiveKind kind, double bytes, GroupShape group,
                           const Hardware& hardware);
double SecondsOfCollective(const OpView& op, GroupShape group, const Hardware& hardware);

}  // namespace shakedown
