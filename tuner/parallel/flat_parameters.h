#pragma once

#include "graph/passes/rewriter.h"
#include "tuner/parallel/parallel_plan.h"

namespace shakedown {

// Has the update work on flat shards: of each parameter, of its gradient, and of all that the
// update keeps or computes in that shape.
class FlatParameters {
 public:
  // `shards` are the axes that the flat tensors are cut along. With none, nothing is flat.
  FlatParameters(const Program& program, std::vector<ParameterSharding> shards);

  bool IsFlat(ValueId value) const { return flat_[value]; }
  // With the padding that makes it divide.
  int64_t PaddedSize(ValueId value) const {
    return RoundUp(source_.type(value).elements(), parts_);
  }
  TensorType LocalType(ValueId value) const;

  // For an op of the update. A sum over a flat tensor is completed where it is needed whole.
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
