#include "graph/tensor_type.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>

namespace shakedown {
namespace {

struct DTypeFacts {
  DType dtype;
  std::string_view name;
  int size;
  bool is_float;
  bool is_native;
};

constexpr std::array<DTypeFacts, 10> kDTypes = {{
    {DType::kFloat32, "f32", 4, true, true},
    {DType::kInt64, "i64", 8, false, true},
    {DType::kInt32, "i32", 4, false, true},
    {DType::kBool, "bool", 1, false, true},
    {DType::kUint8, "u8", 1, false, true},
    {DType::kFloat64, "f64", 8, true, true},
    {DType::kFloat16, "f16", 2, true, false},
    {DType::kBFloat16, "bf16", 2, true, false},
    {DType::kInt16, "i16", 2, false, false},
    {DType::kInt8, "i8", 1, false, false},
}};

const DTypeFacts& FactsOfCode(int64_t code) {
  for (const DTypeFacts& facts : kDTypes) {
    if (Code(facts.dtype) == code) return facts;
  }
  Fail(ErrorType::kUnimplemented, "data type {} is not supported", code);
}

}  // namespace

DType DTypeOfCode(int64_t code) { return FactsOfCode(code).dtype; }
std::string_view Name(DType dtype) { return FactsOfCode(Code(dtype)).name; }
int64_t SizeOf(DType dtype) { return FactsOfCode(Code(dtype)).size; }
bool IsFloat(DType dtype) { return FactsOfCode(Code(dtype)).is_float; }
bool IsNative(DType dtype) { return FactsOfCode(Code(dtype)).is_native; }

std::optional<DType> DTypeNamed(std::string_view name) {
  for (const DTypeFacts& facts : kDTypes) {
    if (facts.name == name) return facts.dtype;
  }
  return std::nullopt;
}

int64_t Elements(std::span<const int64_t> shape) {
  const auto text = [&] { return ToString(Shape(shape.begin(), shape.end())); };
  int64_t product = 1;
  for (const int64_t size : shape) {
    if (size < 0) {
      Fail(ErrorType::kInvalidArgument, "shape {} has a negative size", text());
    }
    if (__builtin_mul_overflow(product, size, &product) || std::max(product, size) > kMaxElements) {
      Fail(ErrorType::kResourceExhausted, "shape {} has more than the limit of 2^44 elements",
           text());
    }
  }
  return product;
}

int64_t Elements(const Shape& shape, int64_t begin, int64_t end) {
  return Elements(std::span(shape).subspan(begin, end - begin));
}

std::string ToString(const Shape& shape) {
  // Inference spells many shapes for messages that it never gives, so this avoids fmt's parsing.
  std::string text = "[";
  for (const int64_t size : shape)
    text.append(text.size() > 1 ? "," : "").append(std::to_string(size));
  return text + ']';
}

std::string ToString(const TensorType& type) {
  return std::string(Name(type.dtype)) + ToString(type.shape);
}

int NormalizeAxis(int64_t axis, int64_t rank) {
  Require(axis >= -rank && axis < rank, "axis {} is outside a tensor of rank {}", axis, rank);
  return static_cast<int>(axis < 0 ? axis + rank : axis);
}

}  // namespace shakedown
