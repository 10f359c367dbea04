// Converts between fp32 and the half-precision types, fp16 and bf16, on the host. Every downcast
// rounds to nearest, with ties to even.

#pragma once

#include <bit>

#include "graph/host_tensor.h"

namespace shakedown {

// fp16 or bf16.
inline bool IsHalfPrecision(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

// The type in which sums of `dtype` accumulate: fp32 for half precision, else `dtype` itself.
inline DType AccumulationType(DType dtype) {
  return IsHalfPrecision(dtype) ? DType::kFloat32 : dtype;
}

// These conversions compute every case and then select one, so that loops over them vectorise.
struct BFloat16 {
  static float ToFloat(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }
  static uint16_t FromFloat(float number) {
    const auto bits = std::bit_cast<uint32_t>(number);
    return (bits & 0x7FFFFFFF) > 0x7F800000 ? 0x7FFF : (bits + 0x7FFF + (bits >> 16 & 1)) >> 16;
  }
};

struct Float16 {
  static float ToFloat(uint16_t bits) {
    const uint32_t size = bits & 0x7FFFU;
    const auto subnormal =
        std::bit_cast<uint32_t>(static_cast<float>(static_cast<int>(size)) * 0x1p-24F);
    const uint32_t normal = (size << 13) + ((size >= 0x7C00 ? 224U : 112U) << 23);
    return std::bit_cast<float>((size < 0x400 ? subnormal : normal) | (bits & 0x8000U) << 16);
  }
  static uint16_t FromFloat(float number) {
    const auto bits = std::bit_cast<uint32_t>(number);
    const uint32_t size = bits & 0x7FFFFFFF;
    // One half has the spacing of fp16's subnormals, so adding it rounds to them.
    const uint32_t subnormal =
        std::bit_cast<uint32_t>(std::bit_cast<float>(size) + 0.5F) - 0x3F000000;
    const uint32_t normal = (size - (112U << 23) + 0xFFF + (size >> 13 & 1)) >> 13;
    const uint32_t finite = size < 0x38800000 ? subnormal : size >= 0x477FF000 ? 0x7C00 : normal;
    return size > 0x7F800000 ? 0x7FFF : finite | (bits >> 16 & 0x8000);
  }
};

// Calls `visit` with Float16 or BFloat16, as `dtype` says.
template <typename Visit>
decltype(auto) VisitHalf(DType dtype, const Visit& visit) {
  return dtype == DType::kFloat16 ? visit(Float16()) : visit(BFloat16());
}

float ToFloat(uint16_t bits, DType dtype);

// A half-precision tensor as fp32, and any other unchanged.
HostTensor Upcast(HostTensor tensor);
// An fp32 tensor rounded to the half-precision `dtype`, and any other unchanged.
HostTensor Downcast(HostTensor tensor, DType dtype);

}  // namespace shakedown
