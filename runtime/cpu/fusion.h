#pragma once

#include <span>

#include "runtime/schedule.h"
#include "runtime/stream_order.h"

namespace shakedown {

// Joins each run of Pointwise launches, with the Producer before it if there is one, into a launch
// that takes a range through all of them while it is in the cache. It leaves in memory exactly what
// they would. All three lists are by task; the joined launch takes the first one's place in `work`,
// and refers to `launches`.
void FuseLaunches(std::span<const Task> tasks, std::span<const Launch> launches,
                  std::span<StreamWork> work);

}  // namespace shakedown
