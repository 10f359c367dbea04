#pragma once

#include "graph/op_view.h"

namespace shakedown {

// The part of `Input` that a slice op or its gradient covers, with a start and a size for every
// dimension.
struct SliceBox {
  Ints starts;
  Shape sizes;

  static SliceBox Of(const OpView& op);
};

}  // namespace shakedown
