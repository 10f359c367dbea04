#include "ops/random/stream.h"

#include <numeric>

#include "comm/process_group.h"

namespace shakedown {
namespace {

const Shape& UnstridedShape(const OpView& op) {
  const Shape& shape = op.IntList("unstrided_shape");
  if (shape.empty()) return op.Dims(op.def().drawn_like);
  Require(shape.size() <= kMaxRank && Elements(shape) > 0, "unstrided_shape is not a shape");
  return shape;
}

Strides GlobalStrides(const OpView& op) {
  const Shape& local = UnstridedShape(op);
  const Shape& whole = op.IntList("global_shape");
  Require(whole.empty() || (whole.size() == local.size() && Elements(whole) > 0),
          "global_shape {} does not fit {}", ToString(whole), ToString(local));
  return StridesOf(whole.empty() ? local : whole);
}

}  // namespace

std::vector<StridedShard> StridedShardsOf(const AttributeView& op) {
  const Ints& list = op.IntList("strided_shards");
  Require(list.size() % StridedShard::kFields == 0 &&
              std::ssize(list) / StridedShard::kFields <= StridedShard::kMost,
          "strided_shards must list {} numbers each for up to {} shards", StridedShard::kFields,
          StridedShard::kMost);
  std::vector<StridedShard> shards;
  for (auto field = list.begin(); field != list.end(); field += StridedShard::kFields) {
    const StridedShard& shard =
        shards.emplace_back(StridedShard{field[0], field[1], field[2], field[3], field[4]});
    Require(shard.position >= 0 && shard.position <= INT32_MAX && shard.run > 0 &&
                shard.run <= shard.stride && shard.stride <= kMaxElements &&
                (shard.mirrored == 0 || shard.mirrored == 1),
            "strided_shards are out of range");
  }
  return shards;
}

Ints AsAttribute(const std::vector<StridedShard>& shards) {
  Ints list;
  for (const StridedShard& shard : shards)
    list.insert(list.end(),
                {shard.group_id, shard.position, shard.run, shard.stride, shard.mirrored});
  return list;
}

RandomStream::RandomStream(const Binding& op, int64_t own_seed)
    : state_(op.step_state()),
      id_(op.Int("random_id")),
      own_seed_(own_seed),
      part_(UnstridedShape(op), {GlobalStrides(op)}),
      run_(part_.strides[0][0] == 1 ? part_.sizes[0] : 1) {
  const auto index_in = [&](int64_t group_id) {
    return op.resources().Get<ProcessGroup>(group_id).index();
  };
  if (op.Int("split_ring") >= 0) first_ = index_in(op.Int("split_ring")) * part_.elements;
  const Ints& group_ids = op.IntList("split_rings");
  const Ints& steps = op.IntList("split_steps");
  Require(group_ids.size() == steps.size(), "split_rings and split_steps must be equally long");
  for (size_t i = 0; i < group_ids.size(); ++i) {
    Require(steps[i] >= 0 && steps[i] <= kMaxElements, "split_steps are out of range");
    first_ += steps[i] * (group_ids[i] == -1 ? 1 : index_in(group_ids[i]));
  }
  for (StridedShard shard : StridedShardsOf(op)) {
    if (shard.group_id != -1) shard.position = index_in(shard.group_id);
    strided_.at(strided_count_++) = shard;
    run_ = std::gcd(run_, shard.run);
  }
}

}  // namespace shakedown
