// Views a row-major tensor as [outer, length, inner] around one axis, so that a kernel which works
// along an axis need not know the tensor's rank.

#pragma once

#include "graph/tensor_type.h"

namespace shakedown {

struct AroundAxis {
  int64_t outer = 1;
  int64_t length = 1;
  int64_t inner = 1;

  static AroundAxis Of(const Shape& shape, int64_t axis) {
    const int at = NormalizeAxis(axis, std::ssize(shape));
    return {Elements(shape, 0, at), shape[at], Elements(shape, at + 1, std::ssize(shape))};
  }
};

}  // namespace shakedown
