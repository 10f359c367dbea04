#pragma once

#include <memory>

#include "comm/process_group.h"
#include "runtime/device.h"

namespace shakedown {

// Stands in for a group whose other members do not run. It gives this member its own data back, and
// zeros for what it receives, so results have the right sizes and wrong values.
std::unique_ptr<ProcessGroup> MakeLoneGroup(int index, int size, Device& device);

}  // namespace shakedown
