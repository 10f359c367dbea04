// Implements ProcessGroup over shared memory, for the ranks of one host. That memory has no name in
// the file system, so it is freed when the members end, even if they are killed.

#pragma once

#include <memory>
#include <string>

#include "comm/process_group.h"
#include "comm/store.h"

namespace shakedown {

// Returns when all `size` members have joined. `spin` makes waits poll before they sleep.
std::unique_ptr<ProcessGroup> JoinShmGroup(const std::string& key, int index, int size,
                                           Store& store, bool spin);

}  // namespace shakedown
