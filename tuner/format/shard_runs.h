#pragma once

#include <cstdint>
#include <functional>

#include "tuner/format/sharding_spec.h"

namespace shakedown {

// Elements that are consecutive both in a whole tensor and in one rank's shard of it.
struct ShardRun {
  int64_t in_whole = 0;
  int64_t in_shard = 0;
  int64_t count = 0;
};

// Visits the runs that a rank holds of the whole tensor's elements [begin, end). They come in
// rising order of both offsets, and skip the shard's padding.
void ForEachShardRun(const ShardingSpec& sharding, const PositionIn& position, int64_t begin,
                     int64_t end, const std::function<void(const ShardRun&)>& visit);

}  // namespace shakedown
