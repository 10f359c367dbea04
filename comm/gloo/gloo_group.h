#pragma once

#include <memory>
#include <string>

#include "comm/process_group.h"
#include "comm/store.h"

namespace shakedown {

// Joins a group of processes on several hosts, over TCP, and returns when all `size` members have.
// It gives the same bits as shared memory. Losing a member is an UnavailableError. Gloo resets its
// connections as it closes them, so no member may leave until all have ended their last call.
std::unique_ptr<ProcessGroup> JoinGlooGroup(const std::string& key, int index, int size,
                                            Store& store);

}  // namespace shakedown
