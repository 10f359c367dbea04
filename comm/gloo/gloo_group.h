// Implements ProcessGroup over Gloo's TCP transport, for host memory on several hosts. Its results
// are bitwise equal to those of the shared-memory group. Gloo resets its connections as it closes
// them, so no member may leave until all members have finished their last call.

#pragma once

#include <memory>
#include <string>

#include "comm/process_group.h"
#include "comm/store.h"

namespace shakedown {

// Returns when all `size` members have joined. Losing a member is an UnavailableError.
std::unique_ptr<ProcessGroup> JoinGlooGroup(const std::string& key, int index, int size,
                                            Store& store);

}  // namespace shakedown
