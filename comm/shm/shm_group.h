#pragma once

#include <memory>
#include <string>

#include "comm/process_group.h"
#include "comm/store.h"

namespace shakedown {

// Joins a group of processes on this host, and returns when all `size` members have. The memory
// that they share has no name, so it goes away with them however they end.
std::unique_ptr<ProcessGroup> JoinShmGroup(const std::string& key, int index, int size,
                                           Store& store, bool spin);

}  // namespace shakedown
