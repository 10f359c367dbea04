#include "tuner/trial/rank_place.h"

#include <algorithm>

#include "ops/collective/collective.h"

namespace shakedown {

const ShardingSpec& RankPlace::ShardingOf(const std::string& variable) const {
  const auto found = context_.shardings.find(variable);
  return found == context_.shardings.end() ? replicated_ : found->second;
}

int64_t RankPlace::PositionIn(int64_t group_id) const {
  const auto group = context_.groups.find(group_id);
  Require(group != context_.groups.end(),
          "a variable is sharded over process group {}, which the context does not list", group_id);
  return std::ranges::find(group->second, context_.rank) - group->second.begin();
}

HostTensor RankPlace::LocalShard(const std::string& variable, HostTensor global) const {
  return shakedown::LocalShard(std::move(global), ShardingOf(variable),
                               [&](int64_t group_id) { return PositionIn(group_id); });
}

Ints RankPlace::ReplicaAxes(const std::string& variable) const {
  const ShardingSpec& sharding = ShardingOf(variable);
  Ints axes = context_.MeshOf(sharding);
  std::erase_if(axes, [&](int64_t axis) { return sharding.Names(axis); });
  return axes;
}

bool RankPlace::HasCopy(const std::string& variable) const {
  return std::ranges::any_of(ReplicaAxes(variable),
                             [&](int64_t axis) { return PositionIn(axis) > 0; });
}

bool RankPlace::HasLaterCopy(const std::string& variable) const {
  return std::ranges::any_of(ReplicaAxes(variable), [&](int64_t axis) {
    return PositionIn(axis) + 1 < std::ssize(context_.groups.at(axis));
  });
}

ShardIndex RankPlace::IndexOf(const std::string& variable, int64_t elements) const {
  return IndexOfShard(elements, ShardingOf(variable), [&](int64_t group_id) {
    return group_id == kMicroBatchGroup ? 0 : PositionIn(group_id);
  });
}

bool RankPlace::IsShared(const std::string& variable) const {
  return std::ranges::any_of(context_.groups, [&](const auto& group) {
    return group.second.size() > 1 && ShardingOf(variable).Names(group.first);
  });
}

HostTensor RankPlace::PartialOfGlobal(const std::string& variable, HostTensor local,
                                      int64_t micro_batch) const {
  return ZeroPadToGlobal(std::move(local), ShardingOf(variable), [&](int64_t group_id) {
    return group_id == kMicroBatchGroup ? micro_batch : PositionIn(group_id);
  });
}

}  // namespace shakedown
