#pragma once

// Typed elements in untyped memory, for the stand-ins that compute.

#include <library_types.h>

#include <bit>
#include <cmath>
#include <cstddef>
#include <cstdint>
#include <cstring>

namespace emulator {

// Both 16-bit types round to nearest, ties to even.
struct BFloat16 {
  uint16_t bits = 0;

  BFloat16() = default;
  explicit BFloat16(float value) {
    const auto wide = std::bit_cast<uint32_t>(value);
    bits = std::isnan(value) ? 0x7fff : (wide + 0x7fff + ((wide >> 16) & 1)) >> 16;
  }
  explicit operator float() const { return std::bit_cast<float>(uint32_t{bits} << 16); }
};

struct Half {
  uint16_t bits = 0;

  Half() = default;
  explicit Half(float value) {
    const float size = std::fabs(value);
    const auto wide = std::bit_cast<uint32_t>(size);
    if (std::isnan(value)) {
      bits = 0x7fff;
    } else if (size >= 65520.0f) {
      bits = 0x7c00;
    } else if (size < 0x1p-14f) {
      bits = static_cast<uint16_t>(std::nearbyint(size * 0x1p24f));
    } else {
      bits = (wide - (112u << 23) + 0xfff + ((wide >> 13) & 1)) >> 13;
    }
    if (std::signbit(value)) bits |= 0x8000;
  }
  explicit operator float() const {
    const uint32_t rest = bits & 0x7fffu;
    const float size = rest >= 0x7c00  ? std::bit_cast<float>(0x7f800000 | (rest << 13))
                       : rest < 0x0400 ? static_cast<float>(rest) * 0x1p-24f
                                       : std::bit_cast<float>((rest << 13) + (112u << 23));
    return (bits & 0x8000) != 0 ? -size : size;
  }
};

template <typename T>
T Load(const void* data, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * int64_t{sizeof(T)}, sizeof(T));
  return value;
}

template <typename T>
void Store(void* data, int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * int64_t{sizeof(T)}, &value, sizeof(T));
}

// Calls `visit` with a zero of the C++ type that `type` names. False if there is none.
template <typename Visit>
bool WithElementType(cudaDataType type, Visit visit) {
  const auto with = [&](auto zero) {
    visit(zero);
    return true;
  };
  if (type == CUDA_R_32F) return with(float{});
  if (type == CUDA_R_16BF) return with(BFloat16{});
  if (type == CUDA_R_16F) return with(Half{});
  if (type == CUDA_R_64F) return with(double{});
  if (type == CUDA_R_8I) return with(int8_t{});
  if (type == CUDA_R_8U) return with(uint8_t{});
  if (type == CUDA_R_32I) return with(int32_t{});
  if (type == CUDA_R_32U) return with(uint32_t{});
  if (type == CUDA_R_64I) return with(int64_t{});
  if (type == CUDA_R_64U) return with(uint64_t{});
  return false;
}

// Zero for a type that WithElementType does not know.
inline size_t ElementSize(cudaDataType type) {
  size_t size = 0;
  WithElementType(type, [&](auto zero) { size = sizeof(zero); });
  return size;
}

inline float LoadFloat(cudaDataType type, const void* data, int64_t index) {
  float value = 0;
  WithElementType(type, [&]<typename T>(T) { value = static_cast<float>(Load<T>(data, index)); });
  return value;
}

inline void StoreFloat(cudaDataType type, void* data, int64_t index, float value) {
  WithElementType(type, [&]<typename T>(T) { Store(data, index, static_cast<T>(value)); });
}

}  // namespace emulator
