// Defines what the binary ops compute from one pair of numbers, for both the CPU and the GPU.
// Callers must check for a zero divisor before they divide integers.

#pragma once

#include <cmath>
#include <cstdint>
#include <type_traits>

namespace shakedown {

// Integers wrap round on overflow, as they do in Paddle, instead of being undefined.
template <typename T>
constexpr auto Wrapping(T number) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<uint64_t>(number);
  } else {
    return number;
  }
}

template <typename T>
constexpr auto Divide(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return static_cast<int64_t>(b) == -1 ? 0 - Wrapping(a) : Wrapping(a / b);
  } else {
    return a / b;
  }
}

// The result takes the sign of the divisor, as in Python.
template <typename T>
constexpr auto Modulo(T a, T b) {
  const auto adjust = [](auto rest, auto divisor) {
    return rest != 0 && (rest < 0) != (divisor < 0) ? rest + divisor : rest;
  };
  if constexpr (std::is_integral_v<T>) {
    const auto divisor = static_cast<int64_t>(b);
    return adjust(divisor == -1 ? 0 : a % divisor, divisor);
  } else {
    return adjust(std::fmod(a, b), b);
  }
}

// Integer division that rounds down, as in Python.
constexpr int64_t FloorDivide(int64_t a, int64_t b) {
  const bool rounded_up = (a < 0) != (b < 0) && Modulo(a, b) != 0;
  return static_cast<int64_t>(Divide(a, b)) - (rounded_up ? 1 : 0);
}

template <typename T>
constexpr auto Power(T a, T b) {
  if constexpr (std::is_integral_v<T>) {
    return std::llrint(std::pow(static_cast<double>(a), static_cast<double>(b)));
  } else {
    return std::pow(a, b);
  }
}

// A NaN on either side wins.
template <typename T>
constexpr T Larger(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a)) return a;
  }
  return a > b ? a : b;
}

template <typename T>
constexpr T Smaller(T a, T b) {
  if constexpr (std::is_floating_point_v<T>) {
    if (std::isnan(a)) return a;
  }
  return a < b ? a : b;
}

// Paddle calls floats equal within 1e-8.
template <typename T>
constexpr bool Equal(T a, T b) {
  return a == b || (std::is_floating_point_v<T> && std::abs(static_cast<double>(a - b)) < 1e-8);
}

}  // namespace shakedown
