#include "comm/join/join_groups.h"

#include <algorithm>
#include <numeric>
#include "base/error.h"
#include "comm/gloo/gloo_group.h"
#include "comm/shm/shm_group.h"

namespace shakedown {

JoinedGroups JoinGroups(const GroupMap& groups, int rank, int world_size, Store& store, bool spin,
                        const Transport& transport, const std::vector<std::string>& hosts) {
  CheckGroups(groups, world_size);
  const auto join_in_host_memory = [&](const std::string& key, int index,
                                       const std::vector<int>& members) {
    const auto is_here = [&](int member) { return hosts.at(member) == hosts.at(rank); };
    const auto size = static_cast<int>(members.size());
    return hosts.empty() || std::ranges::all_of(members, is_here)
               ? JoinShmGroup(key, index, size, store, spin)
               : JoinGlooGroup(key, index, size, store);
  };
  std::vector<int> everyone(world_size);
  std::iota(everyone.begin(), everyone.end(), 0);
  JoinedGroups joined;
  joined.world = join_in_host_memory("world", rank, everyone);

  // All ranks join in the order of the member lists, so none waits for one that waits for it.
  std::multimap<std::vector<int>, int64_t> ids_by_members;
  for (const auto& [group_id, members] : groups) {
    if (std::ranges::count(members, rank) > 0) ids_by_members.emplace(members, group_id);
  }
  std::map<std::vector<int>, int> duplicates;
  for (const auto& [members, group_id] : ids_by_members) {
    const std::string_view list(reinterpret_cast<const char*>(members.data()),
                                members.size() * sizeof(int));
    const std::string key =
        fmt::format("group.{:x}.{}", std::hash<std::string_view>()(list), duplicates[members]++);
    const auto index = static_cast<int>(std::ranges::find(members, rank) - members.begin());
    const auto size = static_cast<int>(members.size());
    joined.by_id[group_id] =
        transport ? transport(key, index, size, store) : join_in_host_memory(key, index, members);
  }
  return joined;
}

}  // namespace shakedown
