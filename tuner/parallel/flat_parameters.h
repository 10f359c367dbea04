#pragma once

#include "graph/passes/rewriter.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

// Rewrites the optimizer update to work on flat shards, as in ZeRO and FSDP: shards of each
// parameter, of its gradient, and of every state or temporary of that shape.
class FlatParameters {
 public:
  // `shards` are the axes that the flat tensors are sharded along. With none, nothing is flat.
  FlatParameters(const Program& program, std::vector<ParameterSharding> shards);

  bool IsFlat(ValueId value) const { return flat_[value]; }
  // The number of elements, padded to a multiple of the number of shards.
  int64_t PaddedSize(ValueId value) const {
    return RoundUp(source_.type(value).elements(), parts_);
  }
  TensorType LocalType(ValueId value) const;

  // Copies an op of the update. A reduction of a flat shard gives a partial value, which is
  // all-reduced before the first op that needs the global value.
  void Copy(const Op& op, Rewriter& rewriter);

 private:
  void Spread(const OpView& op);
  ValueId Summed(Builder& builder, ValueId value) const;

  const Program& source_;
  std::vector<ParameterSharding> shards_;
  int64_t parts_ = 1;
  // By value.
  std::vector<bool> flat_;
  std::vector<bool> partial_;
  std::vector<bool> is_state_;
};

}  // namespace shakedown
