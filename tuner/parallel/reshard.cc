#include "tuner/parallel/reshard.h"

#include "ops/common/broadcast.h"
#include "ops/random/stream.h"
#include "tuner/parallel/interim_ops.h"

namespace shakedown {
namespace {

class Resharding {
 public:
  Resharding(Builder& builder, const AxisSharding& axis, const Shape& global)
      : builder_(builder), axis_(axis), global_(global) {}

  ValueId Run(ValueId value, Placement from, Placement to) {
    if (from.is_shard()) {
      if (axis_.accumulates()) {
        Fail(ErrorType::kUnimplemented,
             "it needs the whole batch at once, so micro_batch cannot apply");
      }
      if (to.is_shard() && IsPlain(from) && IsPlain(to))
        return Collective("all_to_all_dim", value,
                          {{"split", to.dimension}, {"join", from.dimension}});
      value = AllGather(value, from);
    } else if (from.is_partial() && axis_.accumulates()) {
      value = builder_.Emit("sum_micro_batches", {{"X", value}});
    } else if (from.is_partial() && to.is_shard()) {
      return Scatter(value, to, /*sums=*/true);
    } else if (from.is_partial()) {
      value = builder_.Emit("c_allreduce_sum", {{"X", value}}, {{"ring_id", axis_.group_id}});
    }
    return to.is_shard() ? Scatter(value, to, /*sums=*/false) : value;
  }

 private:
  bool IsPlain(Placement shard) const {
    return shard.outer == 1 && !axis_.mirrored && global_[shard.dimension] % axis_.size == 0;
  }

  ValueId Collective(const char* op, ValueId value, Attributes attributes) {
    attributes.insert({{"ring_id", axis_.group_id}, {"parts", axis_.size}});
    return builder_.Emit(op, {{"X", value}}, attributes);
  }

  // A strided shard's blocks get a dimension of their own, and this is the one after it.
  static int InnerDimension(Placement shard) { return shard.dimension + (shard.outer > 1 ? 1 : 0); }

  ValueId WithBlocksApart(ValueId value, Placement shard) {
    if (shard.outer == 1) return value;
    Shape shape = builder_.TypeOf(value).shape;
    shape[shard.dimension] /= shard.outer;
    shape.insert(shape.begin() + shard.dimension, shard.outer);
    return Reshaped(builder_, value, shape);
  }

  // Reorders mirrored pieces from the order of the sequence to that of the ranks, or back.
  ValueId Reordered(ValueId value, int dimension, bool by_rank) {
    if (!axis_.mirrored) return value;
    const Values pieces =
        builder_.Add("split", {{"X", value}}, {{"axis", dimension}, {"num", axis_.pieces()}})
            .Operands("Out");
    Values reordered(pieces.size());
    for (size_t held = 0; held < pieces.size(); ++held) {
      const size_t piece = held % 2 == 0 ? held / 2 : pieces.size() - 1 - held / 2;
      reordered[by_rank ? held : piece] = pieces[by_rank ? piece : held];
    }
    return builder_.Emit("concat", {{"X", reordered}}, {{"axis", dimension}});
  }

  ValueId AllGather(ValueId value, Placement from) {
    const int dimension = InnerDimension(from);
    value = Collective("all_gather_dim", WithBlocksApart(value, from), {{"join", dimension}});
    value = Reordered(value, dimension, /*by_rank=*/false);
    return Reshaped(builder_,
                    TrimmedTo(builder_, value, dimension, global_[from.dimension] / from.outer),
                    global_);
  }

  ValueId Scatter(ValueId value, Placement to, bool sums) {
    const int dimension = InnerDimension(to);
    Shape local = global_;
    local[to.dimension] = ShardOf(axis_, global_, to).size;
    const int64_t size = local[to.dimension] / to.outer;
    value = Reordered(WithBlocksApart(value, to), dimension, /*by_rank=*/true);
    value = sums ? Collective("reduce_scatter_dim",
                              PaddedTo(builder_, value, dimension, size * axis_.size),
                              {{"split", dimension}})
                 : EmitLocalShard(builder_, value, {dimension, axis_.group_id, axis_.size, size});
    return Reshaped(builder_, value, local);
  }

  Builder& builder_;
  const AxisSharding& axis_;
  const Shape& global_;
};

}  // namespace

DimShard ShardOf(const AxisSharding& axis, const Shape& global, Placement placement) {
  return {placement.dimension, axis.group_id,
          axis.size,           CeilDiv(global.at(placement.dimension), axis.size),
          placement.outer,     axis.mirrored};
}

ValueId EmitReshard(Builder& builder, const AxisSharding& axis, ValueId value, const Shape& global,
                    Placement from, Placement to) {
  return from == to ? value : Resharding(builder, axis, global).Run(value, from, to);
}

Shape GlobalShapeOfDraws(const OpView& op) {
  for (const char* attribute : {"global_shape", "unstrided_shape"}) {
    if (!op.IntList(attribute).empty()) return op.IntList(attribute);
  }
  return op.Dims(op.def().drawn_like);
}

Attributes ShardOfDraws(const OpView& op, const AxisSharding& axis, Placement placement) {
  const Shape& shape = op.Dims(op.def().drawn_like);
  const int64_t size = ShardOf(axis, shape, placement).size;
  std::vector<StridedShard> strided = StridedShardsOf(op);
  if (strided.empty() && placement.outer == 1 && !axis.mirrored) {
    const Shape global = GlobalShapeOfDraws(op);
    Ints group_ids = op.IntList("split_rings");
    Ints steps = op.IntList("split_steps");
    group_ids.push_back(axis.group_id);
    steps.push_back(size * StridesOf(global)[placement.dimension]);
    return {{"global_shape", global}, {"split_rings", group_ids}, {"split_steps", steps}};
  }
  const Shape unstrided = strided.empty() ? shape : op.IntList("unstrided_shape");
  const int64_t inner = Elements(shape, placement.dimension + 1, std::ssize(shape));
  strided.push_back({.group_id = axis.group_id,
                     .run = size / placement.outer / (axis.mirrored ? 2 : 1) * inner,
                     .stride = shape[placement.dimension] / placement.outer * inner,
                     .mirrored = axis.mirrored ? 1 : 0});
  return {{"strided_shards", AsAttribute(strided)}, {"unstrided_shape", unstrided}};
}

}  // namespace shakedown
