#pragma once

#include "graph/op_view.h"

namespace shakedown {

// Tiling is expanding, once each dimension of X is given one in front of it for its repeats.
struct Tiling {
  // X and the result in those dimensions, without the ones that are 1 in both.
  Shape from;
  Shape to;
  Shape result;

  static Tiling Of(const AttributeView& op, const Shape& x);
};

}  // namespace shakedown
