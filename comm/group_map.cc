#include "comm/group_map.h"

#include <set>
#include "base/error.h"

namespace shakedown {

void CheckGroups(const GroupMap& groups, int world_size) {
  Require(world_size >= 1 && world_size <= kMaxRanks, "the world size must be 1 to {}, not {}",
          kMaxRanks, world_size);
  for (const auto& [group_id, members] : groups) {
    Require(!members.empty(), "process group {} has no members", group_id);
    std::set<int> seen;
    for (const int member : members) {
      Require(member >= 0 && member < world_size,
              "process group {} lists rank {}, but the world size is {}", group_id, member,
              world_size);
      Require(seen.insert(member).second, "process group {} lists rank {} twice", group_id, member);
    }
  }
}

}  // namespace shakedown
