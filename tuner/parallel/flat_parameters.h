#pragma once

#include "graph/passes/rewriter.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

// Rewrites the optimizer update to work on flat shards, as in ZeRO and FSDP: shards of each
// parameter, of its gradient, and of every state or temporary of that shape.
class FlatParameters {
 public:
  // `shards` are the axes that the flat tensors are sharded along. With none, nothing is flat.
  // `experts` marks the parameters that expert parallelism has spread over the ranks.
  FlatParameters(const Program& program, std::vector<ParameterSharding> shards,
                 const std::vector<bool>& experts);

  bool IsFlat(ValueId value) const { return flat_[value] != 0; }
  bool IsShardedAlong(ValueId value, size_t axis) const { return (flat_[value] >> axis & 1) != 0; }
  // The number of elements, padded to a multiple of the number of shards.
  int64_t PaddedSize(ValueId value) const {
    return RoundUp(source_.type(value).elements(), PartsOf(value));
  }
  TensorType LocalType(ValueId value) const;

  // Copies an op of the update. A reduction of a flat shard gives a partial value, which is
  // all-reduced before the first op that needs the global value.
  void Copy(const Op& op, Rewriter& rewriter);

 private:
  // A bit for each of `shards_`.
  using Axes = uint32_t;

  int64_t PartsOf(ValueId value) const;
  void Spread(const OpView& op);
  ValueId Summed(Builder& builder, ValueId value, Axes axes) const;
  void CopySum(const Op& op, Rewriter& rewriter);

  const Program& source_;
  std::vector<ParameterSharding> shards_;
  // By value: the axes along which it is a flat shard, and those along which it is partial.
  std::vector<Axes> flat_;
  std::vector<Axes> partial_;
  std::vector<bool> is_state_;
};

}  // namespace shakedown
