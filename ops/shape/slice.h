// Gives the attributes of the slice ops one form, for their kernels and for passes.

#pragma once

#include "graph/op_view.h"

namespace shakedown {

// The part of `Input` that a slice op or its gradient covers, with a start, a size and a step for
// every dimension.
struct SliceBox {
  Ints starts;
  Shape sizes;
  Ints steps = Ints(sizes.size(), 1);

  static SliceBox Of(const OpView& op);
};

}  // namespace shakedown
