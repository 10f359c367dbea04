// Provides what the gathering ops share: which dimensions their indices select from, and the
// scatter-add that is their gradient.

#pragma once

#include "graph/builder.h"

namespace shakedown {

// The dimensions [first, first + count) of X that each entry of a gathering op's Index picks from.
// A negative index counts from the end.
struct PickedDimensions {
  int first = 0;
  int count = 1;

  static PickedDimensions Of(const AttributeView& op, const Shape& x, const Shape& index);
};

// The gradient of picking `ids`, none of them negative, along `axis` from a tensor of this shape.
ValueId AddedBack(Builder& builder, ValueId upstream, ValueId ids, const Shape& shape, int axis);

}  // namespace shakedown
