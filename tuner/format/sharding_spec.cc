#include "tuner/format/sharding_spec.h"

#include <algorithm>

#include "ops/common/axis.h"

namespace shakedown {
namespace {

Shape After(const DimShard& shard, const Shape& shape) {
  Shape part = shard.Before(shape);
  Require(shard.size > 0, "a variable's layout is damaged");
  part[NormalizeAxis(shard.axis(), std::ssize(part))] = shard.size;
  return part;
}

// Calls copy(global offset, offset in the shard, bytes) for each contiguous run of the shard.
template <typename Copy>
void ForEachRun(const DimShard& shard, const TensorType& whole, int64_t position,
                const Copy& copy) {
  const AroundAxis shape = AroundAxis::Of(shard.Before(whole.shape), shard.axis());
  const int64_t slice = shape.inner * SizeOf(whole.dtype);
  const int64_t start = position * shard.size;
  for (int64_t i = 0; i < shape.outer && start < shape.length; ++i) {
    copy((i * shape.length + start) * slice, i * shard.size * slice,
         std::min(shard.size, shape.length - start) * slice);
  }
}

}  // namespace

bool ShardingSpec::Names(int64_t group_id) const {
  return std::ranges::count(shards, group_id, &DimShard::group_id) +
             std::ranges::count(partial_groups, group_id) >
         0;
}

HostTensor LocalShard(HostTensor whole, const ShardingSpec& sharding, const PositionIn& position) {
  for (const DimShard& shard : sharding.shards) {
    HostTensor part({whole.type.dtype, After(shard, whole.type.shape)});
    ForEachRun(shard, whole.type, position(shard.group_id),
               [&](int64_t from, int64_t to, int64_t bytes) {
                 std::copy_n(&whole.bytes[from], bytes, &part.bytes[to]);
               });
    whole = std::move(part);
  }
  return whole;
}

ShardIndex IndexOfShard(int64_t elements, const ShardingSpec& sharding,
                        const PositionIn& position) {
  ShardIndex index{.level_count = static_cast<int>(sharding.shards.size())};
  Require(index.level_count <= ShardIndex::kMostLevels, "a variable's layout is damaged");
  Shape shape = sharding.shape;
  for (int level = index.level_count; const DimShard& shard : sharding.shards) {
    const Shape part = After(shard, shape);
    const AroundAxis around = AroundAxis::Of(shard.Before(shape), shard.axis());
    index.levels[--level] = {around.inner, around.length, position(shard.group_id) * shard.size,
                             shard.size};
    shape = part;
  }
  Require(sharding.shards.empty() || Elements(shape) == elements,
          "a tensor of {} elements does not fit its layout", elements);
  return index;
}

HostTensor ZeroPadToGlobal(HostTensor part, const ShardingSpec& sharding,
                           const PositionIn& position) {
  if (sharding.shards.empty()) return part;
  const std::vector<DimShard>& shards = sharding.shards;
  std::vector<Shape> shapes = {sharding.shape};
  for (const DimShard& shard : shards) shapes.push_back(After(shard, shapes.back()));
  Require(Elements(shapes.back()) == part.type.elements(), "{} does not fit its layout",
          ToString(part.type));
  for (auto i = std::ssize(shards) - 1; i >= 0; --i) {
    HostTensor whole({part.type.dtype, shapes[i]});
    ForEachRun(shards[i], whole.type, position(shards[i].group_id),
               [&](int64_t to, int64_t from, int64_t bytes) {
                 std::copy_n(&part.bytes[from], bytes, &whole.bytes[to]);
               });
    part = std::move(whole);
  }
  return part;
}

}  // namespace shakedown
