#pragma once

#include "comm/process_group.h"

namespace shakedown {

// The seconds to add to this rank's monotonic clock to get that of the group's first member, by
// Cristian's algorithm. The error is at most half the quickest round trip, and a clock that cannot
// be told from the first member's gets exactly 0. All members must call it.
double OffsetToFirstClock(ProcessGroup& ranks);

}  // namespace shakedown
