// Describes strided views of tensors, for copies and broadcasting on any device. Strides count
// elements, not bytes, and a stride of 0 broadcasts.

#pragma once

#include <array>
#include <cstddef>
#include <vector>

#include "graph/tensor_type.h"

namespace shakedown {

using Strides = std::vector<int64_t>;

// Row-major, in elements. A dimension of one gets stride 0, so that it broadcasts.
Strides StridesOf(const Shape& shape);

// A region of a tensor: its first element and its strides.
struct Region {
  std::byte* data;
  Strides strides;
};

// A shape with up to three operands that each have their own strides. Dimensions that all operands
// cross evenly are merged, so runs are as long as they can be.
struct StridedShape {
  using Offsets = std::array<int64_t, 3>;

  StridedShape(const Shape& shape, const std::vector<Strides>& operands);

  // Where each operand has the element that is `index` in row-major order.
  constexpr Offsets OffsetsOf(uint64_t index) const {
    Offsets offsets{};
    for (int dim = 0; dim < rank; ++dim) {
      const uint64_t above = dim + 1 < rank ? index / sizes[dim] : 0;
      const auto position = static_cast<int64_t>(index - above * sizes[dim]);
      for (size_t i = 0; i < offsets.size(); ++i) offsets[i] += position * strides[dim][i];
      index = above;
    }
    return offsets;
  }

  int rank = 0;
  int64_t elements;
  // Innermost first.
  std::array<int64_t, kMaxRank + 1> sizes{1};
  std::array<Offsets, kMaxRank + 1> strides{};
};

}  // namespace shakedown
