#include "runtime/region.h"

namespace shakedown {

Strides StridesOf(const Shape& shape) {
  Strides strides(shape.size());
  int64_t stride = 1;
  for (auto i = std::ssize(shape) - 1; i >= 0; stride *= shape[i--]) {
    strides[i] = shape[i] == 1 ? 0 : stride;
  }
  return strides;
}

StridedShape::StridedShape(const Shape& shape, const std::vector<Strides>& operands)
    : elements(Elements(shape)) {
  for (auto dim = std::ssize(shape) - 1; dim >= 0; --dim) {
    if (shape[dim] == 1) continue;
    Offsets steps{};
    bool merges = rank > 0;
    for (size_t i = 0; i < operands.size(); ++i) {
      steps[i] = operands[i][dim];
      merges = merges && steps[i] == strides[rank - 1][i] * sizes[rank - 1];
    }
    if (merges) {
      sizes[rank - 1] *= shape[dim];
    } else {
      sizes[rank] = shape[dim];
      strides[rank++] = steps;
    }
  }
}

}  // namespace shakedown
