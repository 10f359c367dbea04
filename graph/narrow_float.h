#pragma once

#include "graph/host_tensor.h"

namespace shakedown {

// fp16 or bf16.
inline bool IsNarrowFloat(DType dtype) {
  return dtype == DType::kFloat16 || dtype == DType::kBFloat16;
}

// The type in which sums over such numbers are kept: fp32 for the 16-bit ones, else its own.
inline DType WideType(DType dtype) { return IsNarrowFloat(dtype) ? DType::kFloat32 : dtype; }

float Widen(uint16_t bits, DType dtype);

// A 16-bit tensor as fp32, and any other unchanged.
HostTensor Widened(HostTensor tensor);
// An fp32 tensor rounded to the nearest 16-bit numbers, and any other unchanged.
HostTensor Narrowed(HostTensor tensor, DType dtype);

}  // namespace shakedown
