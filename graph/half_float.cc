#include "graph/half_float.h"

#include <algorithm>

namespace shakedown {

float ToFloat(uint16_t bits, DType dtype) {
  return VisitHalf(dtype, [&]<typename Format>(Format) { return Format::ToFloat(bits); });
}

HostTensor Upcast(HostTensor tensor) {
  if (!IsHalfPrecision(tensor.type.dtype)) return tensor;
  HostTensor fp32({DType::kFloat32, tensor.type.shape});
  std::ranges::transform(tensor.As<uint16_t>(), fp32.As<float>().begin(),
                         [&](uint16_t bits) { return ToFloat(bits, tensor.type.dtype); });
  return fp32;
}

HostTensor Downcast(HostTensor tensor, DType dtype) {
  if (!IsHalfPrecision(dtype) || tensor.type.dtype != DType::kFloat32) return tensor;
  HostTensor half({dtype, tensor.type.shape});
  VisitHalf(dtype, [&]<typename Format>(Format) {
    std::ranges::transform(tensor.As<float>(), half.As<uint16_t>().begin(), Format::FromFloat);
  });
  return half;
}

}  // namespace shakedown
