// Creates the process groups of one rank. Every rank of the run must call JoinGroups with the same
// store, and the call blocks until all of them have.

#pragma once

#include "comm/group_map.h"

namespace shakedown {

struct JoinedGroups {
  // All ranks, in order, for the trial's own use. It works on host memory.
  std::unique_ptr<ProcessGroup> world;
  std::map<int64_t, std::unique_ptr<ProcessGroup>> by_id;
};

// Joins the groups that `rank` belongs to. Groups are matched by their members, since one group id
// can mean different groups on different ranks. `spin` makes waits poll before they sleep, which
// pays only where each rank has its own cores. Without a `transport` a group uses shared memory, or
// Gloo if its members are on different hosts. `hosts` holds the host of each rank, or is empty.
JoinedGroups JoinGroups(const GroupMap& groups, int rank, int world_size, Store& store, bool spin,
                        const Transport& transport = {},
                        const std::vector<std::string>& hosts = {});

}  // namespace shakedown
