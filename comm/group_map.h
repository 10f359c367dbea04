// Describes the process groups of one rank, and the transport through which the rank joins them.
// Group ids, which ops hold in `ring_id`, are local to a rank: one id may name different groups on
// different ranks.

#pragma once

#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <vector>

#include "comm/process_group.h"
#include "comm/store.h"

namespace shakedown {

// Group id -> global ranks, in member order.
using GroupMap = std::map<int64_t, std::vector<int>>;

constexpr int kMaxRanks = 32768;

// Refuses empty groups, repeated members and ranks outside the world.
void CheckGroups(const GroupMap& groups, int world_size);

// Joins a group as member `index` of `size`. All members give the same key.
using Transport = std::function<std::unique_ptr<ProcessGroup>(const std::string& key, int index,
                                                              int size, Store& store)>;

}  // namespace shakedown
