#include "tuner/format/sharding_spec.h"

#include <algorithm>

#include "ops/common/axis.h"

namespace shakedown {
namespace {

Shape After(const DimShard& shard, const Shape& shape) {
  Shape local = shard.Before(shape);
  Require(shard.size > 0, "a variable's sharding spec is damaged");
  local[NormalizeAxis(shard.axis(), std::ssize(local))] = shard.size;
  return local;
}

// Calls copy(global offset, offset in the shard, bytes) for each contiguous run of the shard.
template <typename Copy>
void ForEachRun(const DimShard& shard, const TensorType& global, int64_t position,
                const Copy& copy) {
  const AroundAxis shape = AroundAxis::Of(shard.Before(global.shape), shard.axis());
  const int64_t slice = shape.inner * SizeOf(global.dtype);
  if (shard.outer == 1 && !shard.mirrored) {
    const int64_t start = position * shard.size;
    for (int64_t i = 0; i < shape.outer && start < shape.length; ++i) {
      copy((i * shape.length + start) * slice, i * shard.size * slice,
           std::min(shard.size, shape.length - start) * slice);
    }
    return;
  }
  const int64_t runs = shard.mirrored ? 2 : 1;
  Require(shard.outer > 0 && shard.outer <= shard.size && shard.size % (shard.outer * runs) == 0 &&
              shape.length % shard.size == 0 && shape.length / shard.size == shard.parts &&
              position < shard.parts,
          "a variable's sharding spec is damaged");
  const int64_t run = shard.size / shard.outer / runs * slice;
  const int64_t pieces = shard.parts * runs;
  for (int64_t block = 0; block < shape.outer * shard.outer; ++block) {
    copy((block * pieces + position) * run, block * runs * run, run);
    if (shard.mirrored)
      copy(((block + 1) * pieces - 1 - position) * run, (2 * block + 1) * run, run);
  }
}

}  // namespace

bool ShardingSpec::Names(int64_t group_id) const {
  return std::ranges::count(shards, group_id, &DimShard::group_id) +
             std::ranges::count(partial_groups, group_id) >
         0;
}

HostTensor LocalShard(HostTensor global, const ShardingSpec& sharding, const PositionIn& position) {
  for (const DimShard& shard : sharding.shards) {
    HostTensor local({global.type.dtype, After(shard, global.type.shape)});
    ForEachRun(shard, global.type, position(shard.group_id),
               [&](int64_t from, int64_t to, int64_t bytes) {
                 std::copy_n(&global.bytes[from], bytes, &local.bytes[to]);
               });
    global = std::move(local);
  }
  return global;
}

ShardIndex IndexOfShard(int64_t elements, const ShardingSpec& sharding,
                        const PositionIn& position) {
  ShardIndex index{.level_count = static_cast<int>(sharding.shards.size())};
  Require(index.level_count <= ShardIndex::kMostLevels, "a variable's sharding spec is damaged");
  Shape shape = sharding.shape;
  for (int level = index.level_count; const DimShard& shard : sharding.shards) {
    const Shape local = After(shard, shape);
    const AroundAxis around = AroundAxis::Of(shard.Before(shape), shard.axis());
    index.levels[--level] = {around.inner, around.length, position(shard.group_id) * shard.size,
                             shard.size};
    shape = local;
  }
  Require(sharding.shards.empty() || Elements(shape) == elements,
          "a tensor of {} elements does not fit its sharding spec", elements);
  return index;
}

HostTensor ZeroPadToGlobal(HostTensor local, const ShardingSpec& sharding,
                           const PositionIn& position) {
  if (sharding.shards.empty()) return local;
  const std::vector<DimShard>& shards = sharding.shards;
  std::vector<Shape> shapes = {sharding.shape};
  for (const DimShard& shard : shards) shapes.push_back(After(shard, shapes.back()));
  Require(Elements(shapes.back()) == local.type.elements(), "{} does not fit its sharding spec",
          ToString(local.type));
  for (auto i = std::ssize(shards) - 1; i >= 0; --i) {
    HostTensor global({local.type.dtype, shapes[i]});
    ForEachRun(shards[i], global.type, position(shards[i].group_id),
               [&](int64_t to, int64_t from, int64_t bytes) {
                 std::copy_n(&local.bytes[from], bytes, &global.bytes[to]);
               });
    local = std::move(global);
  }
  return local;
}

}  // namespace shakedown
