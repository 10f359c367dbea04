#include "graph/narrow_float.h"

#include <algorithm>

namespace shakedown {

float Widen(uint16_t bits, DType dtype) {
  return VisitNarrow(dtype, [&]<typename Format>(Format) { return Format::Widen(bits); });
}

HostTensor Widened(HostTensor tensor) {
  if (!IsNarrowFloat(tensor.type.dtype)) return tensor;
  HostTensor wide({DType::kFloat32, tensor.type.shape});
  std::ranges::transform(tensor.As<uint16_t>(), wide.As<float>().begin(),
                         [&](uint16_t bits) { return Widen(bits, tensor.type.dtype); });
  return wide;
}

HostTensor Narrowed(HostTensor tensor, DType dtype) {
  if (!IsNarrowFloat(dtype) || tensor.type.dtype != DType::kFloat32) return tensor;
  HostTensor narrow({dtype, tensor.type.shape});
  VisitNarrow(dtype, [&]<typename Format>(Format) {
    std::ranges::transform(tensor.As<float>(), narrow.As<uint16_t>().begin(), Format::Narrow);
  });
  return narrow;
}

}  // namespace shakedown
