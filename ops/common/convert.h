// Converts a number between C++ types, on the CPU or the GPU. The conversion is static_cast, except
// that a float too large for an integer type saturates and NaN becomes zero, where the cast would
// be undefined.

#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

namespace shakedown {

template <typename To, typename From>
constexpr To ConvertNumber(From number) {
  if constexpr (std::is_floating_point_v<From> && std::is_integral_v<To> &&
                !std::is_same_v<To, bool>) {
    using Limits = std::numeric_limits<To>;
    if (std::isnan(number)) return 0;
    if (number >= static_cast<From>(Limits::max())) return Limits::max();
    if (number <= static_cast<From>(Limits::min())) return Limits::min();
  }
  return static_cast<To>(number);
}

}  // namespace shakedown
