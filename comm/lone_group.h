// Provides a fake process group, with which one rank can run without the other members. Collectives
// return this member's own data and receives return zeros, so results have the right sizes and
// wrong values.

#pragma once

#include <memory>

#include "comm/process_group.h"
#include "runtime/device.h"

namespace shakedown {

std::unique_ptr<ProcessGroup> MakeLoneGroup(int index, int size, Device& device);

}  // namespace shakedown
