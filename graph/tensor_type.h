// Defines data types, static shapes and the type of a tensor. Element counts are checked against
// kMaxElements, so the size of a tensor in bytes cannot overflow.

#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <type_traits>
#include <vector>

#include "base/error.h"

namespace shakedown {

// The numbers are Paddle's, as they appear in files and in `dtype` attributes.
enum class DType {
  kBool = 0,
  kInt16 = 1,
  kInt32 = 2,
  kInt64 = 3,
  kFloat16 = 4,
  kFloat32 = 5,
  kFloat64 = 6,
  kUint8 = 20,
  kInt8 = 21,
  kBFloat16 = 22,
};

DType DTypeOfCode(int64_t code);
inline int64_t Code(DType dtype) { return static_cast<int64_t>(dtype); }
std::string_view Name(DType dtype);
std::optional<DType> DTypeNamed(std::string_view name);
int64_t SizeOf(DType dtype);
bool IsFloat(DType dtype);
inline bool IsIndex(DType dtype) { return dtype == DType::kInt32 || dtype == DType::kInt64; }

// Whether C++ has an arithmetic type for it, so that VisitDType accepts it.
bool IsNative(DType dtype);

// Calls `visit` with a zero of the matching C++ type.
template <typename Visit>
decltype(auto) VisitDType(DType dtype, const Visit& visit) {
  switch (dtype) {
    case DType::kBool:
      return visit(bool{});
    case DType::kUint8:
      return visit(uint8_t{});
    case DType::kInt32:
      return visit(int32_t{});
    case DType::kInt64:
      return visit(int64_t{});
    case DType::kFloat32:
      return visit(float{});
    case DType::kFloat64:
      return visit(double{});
    default:
      Fail(ErrorType::kUnimplemented, "arithmetic on {} is not supported", Name(dtype));
  }
}

using Shape = std::vector<int64_t>;

constexpr int kMaxRank = 9;
constexpr int64_t kMaxElements = int64_t{1} << 44;

// The product of the dimensions. Refuses negative ones and products past kMaxElements.
int64_t Elements(std::span<const int64_t> shape);
// The product of dimensions [begin, end).
int64_t Elements(const Shape& shape, int64_t begin, int64_t end);
std::string ToString(const Shape& shape);
// Checks an axis, which may count from the end, and returns it counted from the front.
int NormalizeAxis(int64_t axis, int64_t rank);

constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }
constexpr int64_t RoundUp(int64_t a, int64_t multiple) { return CeilDiv(a, multiple) * multiple; }

struct TensorType {
  DType dtype = DType::kFloat32;
  Shape shape;

  int rank() const { return static_cast<int>(shape.size()); }
  int64_t elements() const { return Elements(shape); }
  int64_t bytes() const { return elements() * SizeOf(dtype); }
  // Whether a variable of this type can take `other`. Paddle treats [] and [1] alike.
  bool Holds(const TensorType& other) const {
    return dtype == other.dtype &&
           (shape == other.shape || (elements() == 1 && other.elements() == 1));
  }
  bool operator==(const TensorType&) const = default;
};

// Such as "f32[8,64]".
std::string ToString(const TensorType& type);

}  // namespace shakedown
