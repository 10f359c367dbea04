// Maps a range of a global tensor's elements to the contiguous runs that one rank's shard holds of
// it. With it a caller can assemble a sharded tensor piece by piece, without holding all of it.
// Offsets count elements in row-major order, and the sharding spec must be valid for its shape.

#pragma once

#include <cstdint>
#include <functional>

#include "tuner/format/sharding_spec.h"

namespace shakedown {

// Elements that are consecutive both in the global tensor and in one rank's shard of it.
struct ShardRun {
  int64_t in_global = 0;
  int64_t in_shard = 0;
  int64_t count = 0;
};

// Visits the runs that a rank holds of the global tensor's elements [begin, end). They come in
// rising order of both offsets, and skip the shard's padding.
void ForEachShardRun(const ShardingSpec& sharding, const PositionIn& position, int64_t begin,
                     int64_t end, const std::function<void(const ShardRun&)>& visit);

}  // namespace shakedown
