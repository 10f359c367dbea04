// Defines how `Value::contents` holds the elements that are known before step 0. An integer is
// stored as itself, and a float as the bits of a double. Only small tensors, such as shapes, can
// have known contents.

#pragma once

#include <bit>
#include <cstdint>
#include <type_traits>

#include "graph/tensor_type.h"

namespace shakedown {

// Shape arithmetic works on lists of dimensions; longer tensors are data.
constexpr int64_t kMaxKnownElements = 64;

inline bool CanBeKnown(const TensorType& type) {
  return (IsIndex(type.dtype) || type.dtype == DType::kFloat32 || type.dtype == DType::kFloat64) &&
         type.elements() <= kMaxKnownElements;
}

template <typename T>
constexpr int64_t AsContent(T number) {
  if constexpr (std::is_floating_point_v<T>) {
    return std::bit_cast<int64_t>(double{number});
  } else {
    return number;
  }
}

template <typename T>
constexpr T FromContent(int64_t content) {
  if constexpr (std::is_floating_point_v<T>) {
    return static_cast<T>(std::bit_cast<double>(content));
  } else {
    return static_cast<T>(content);
  }
}

}  // namespace shakedown
