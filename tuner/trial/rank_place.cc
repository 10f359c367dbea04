#include "tuner/trial/rank_place.h"

#include <algorithm>

#include "ops/collective/collective.h"
#include "tuner/parallel/mesh.h"

namespace shakedown {

const Layout& RankPlace::LayoutOf(const std::string& variable) const {
  const auto found = context_.layouts.find(variable);
  return found == context_.layouts.end() ? whole_ : found->second;
}

int64_t RankPlace::PositionIn(int64_t ring) const {
  const auto group = context_.groups.find(ring);
  Require(group != context_.groups.end(), "a variable is cut along ring {}, which has no group",
          ring);
  return std::ranges::find(group->second, context_.rank) - group->second.begin();
}

HostTensor RankPlace::Part(const std::string& variable, HostTensor whole) const {
  return TakePart(std::move(whole), LayoutOf(variable),
                  [&](int64_t ring) { return PositionIn(ring); });
}

bool RankPlace::HasCopy(const std::string& variable) const {
  return std::ranges::any_of(context_.groups, [&](const auto& group) {
    return group.first < kPipelineRing && !LayoutOf(variable).Names(group.first) &&
           PositionIn(group.first) > 0;
  });
}

bool RankPlace::HasLaterCopy(const std::string& variable) const {
  return std::ranges::any_of(context_.groups, [&](const auto& group) {
    return group.first < kPipelineRing && !LayoutOf(variable).Names(group.first) &&
           PositionIn(group.first) + 1 < std::ssize(group.second);
  });
}

ShardIndex RankPlace::IndexOf(const std::string& variable, int64_t elements) const {
  return IndexOfPart(elements, LayoutOf(variable),
                     [&](int64_t ring) { return ring == kMicroBatchRing ? 0 : PositionIn(ring); });
}

bool RankPlace::IsShared(const std::string& variable) const {
  return std::ranges::any_of(context_.groups, [&](const auto& group) {
    return group.second.size() > 1 && LayoutOf(variable).Names(group.first);
  });
}

HostTensor RankPlace::Term(const std::string& variable, HostTensor part,
                           int64_t micro_batch) const {
  return PlaceInWhole(std::move(part), LayoutOf(variable), [&](int64_t ring) {
    return ring == kMicroBatchRing ? micro_batch : PositionIn(ring);
  });
}

}  // namespace shakedown
