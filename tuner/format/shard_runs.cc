#include "tuner/format/shard_runs.h"

#include <algorithm>
#include <span>
#include <vector>

#include "ops/common/axis.h"

namespace shakedown {
namespace {

// One DimShard, which keeps the elements [first, last) of every row.
struct Level {
  int64_t row = 0;
  int64_t first = 0;
  int64_t last = 0;
  // With padding.
  int64_t shard_row = 0;
};

// `run.in_shard` is an offset in the tensor that the first of `levels` shards.
void Descend(std::span<const Level> levels, const ShardRun& run,
             const std::function<void(const ShardRun&)>& visit) {
  if (levels.empty()) return visit(run);
  const Level& level = levels.front();
  const int64_t end = run.in_shard + run.count;
  for (int64_t row = run.in_shard / level.row; row * level.row < end; ++row) {
    const int64_t kept = row * level.row + level.first;
    const int64_t from = std::max(run.in_shard, kept);
    const int64_t to = std::min(end, row * level.row + level.last);
    if (from >= to) continue;
    Descend(levels.subspan(1),
            {run.in_global + from - run.in_shard, row * level.shard_row + from - kept, to - from},
            visit);
  }
}

}  // namespace

void ForEachShardRun(const ShardingSpec& sharding, const PositionIn& position, int64_t begin,
                     int64_t end, const std::function<void(const ShardRun&)>& visit) {
  if (begin >= end) return;
  std::vector<Level> levels;
  Shape shape = sharding.shape;
  for (const DimShard& shard : sharding.shards) {
    shape = shard.Before(shape);
    const AroundAxis around = AroundAxis::Of(shape, shard.axis());
    const int64_t start = position(shard.group_id) * shard.size;
    levels.push_back({around.length * around.inner, start * around.inner,
                      std::min(start + shard.size, around.length) * around.inner,
                      shard.size * around.inner});
    shape[NormalizeAxis(shard.axis(), std::ssize(shape))] = shard.size;
  }
  Descend(levels, {begin, begin, end - begin}, visit);
}

}  // namespace shakedown
