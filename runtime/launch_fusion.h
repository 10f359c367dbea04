#pragma once

#include <span>

#include "runtime/stream_order.h"
#include "runtime/tasks.h"

namespace shakedown {

// Joins each run of Pointwise launches, with the Producer before it if there is one, into a launch
// that takes a range through all of them while it is in the cache. It leaves in memory exactly what
// they would, and ends before a launch that would overwrite what a member's probe reads. All the
// lists are by task. The joined launch takes the first one's place in `work` and refers to
// `launches`, and `launched_by` gets that place for each later member.
void FuseLaunches(std::span<const Task> tasks, std::span<const Launch> launches,
                  std::span<const Footprint> probed, std::span<StreamWork> work,
                  std::span<size_t> launched_by);

}  // namespace shakedown
