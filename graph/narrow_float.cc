#include "graph/narrow_float.h"

#include <algorithm>
#include <cmath>

namespace shakedown {
namespace {

// IEEE 754 with 16 bits, however they are divided.
struct Format {
  explicit Format(DType dtype)
      : fraction_bits(dtype == DType::kFloat16 ? 10 : 7),
        min_exponent(dtype == DType::kFloat16 ? -14 : -126) {}

  int infinity() const { return 0x7FFF >> fraction_bits << fraction_bits; }

  int fraction_bits;
  int min_exponent;
};

constexpr int kSign = 0x8000;

uint16_t Narrow(float number, const Format& format) {
  if (std::isnan(number)) return 0x7FFF;
  const int sign = std::signbit(number) ? kSign : 0;
  if (std::isinf(number)) return sign | format.infinity();
  const int exponent = std::max(std::ilogb(number), format.min_exponent);
  // This includes the leading bit, which so adds one to the exponent of a normal number.
  const auto units = std::lrint(std::ldexp(std::abs(number), format.fraction_bits - exponent));
  const int64_t bits = ((exponent - format.min_exponent) << format.fraction_bits) + units;
  return sign | std::min<int64_t>(bits, format.infinity());
}

}  // namespace

float Widen(uint16_t bits, DType dtype) {
  const Format format(dtype);
  const int magnitude = bits & ~kSign;
  const int steps = std::max((magnitude >> format.fraction_bits) - 1, 0);
  const auto units = static_cast<float>(magnitude - (steps << format.fraction_bits));
  const float number = magnitude > format.infinity() ? NAN
                       : magnitude == format.infinity()
                           ? INFINITY
                           : std::ldexp(units, steps + format.min_exponent - format.fraction_bits);
  return (bits & kSign) != 0 ? -number : number;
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
  std::ranges::transform(tensor.As<float>(), narrow.As<uint16_t>().begin(),
                         [format = Format(dtype)](float number) { return Narrow(number, format); });
  return narrow;
}

}  // namespace shakedown
