#pragma once

// A tensor's description, and moving its elements between memory and the interpreter.

#include <cudnn.h>

#include <cstdint>
#include <string>
#include <vector>

namespace emulator::cudnn {

using Dims = std::vector<int64_t>;

// A tensor's elements in row-major order, whatever its strides and type.
using Values = std::vector<float>;

struct Tensor {
  int64_t uid = 0;
  cudnnDataType_t type = CUDNN_DATA_FLOAT;
  Dims dims;
  Dims strides;
  int64_t alignment = 0;
  bool is_virtual = false;
  bool by_value = false;

  bool operator==(const Tensor&) const = default;
  bool on_device() const { return !is_virtual && !by_value; }
  std::string name() const { return "cuDNN tensor " + std::to_string(uid); }
};

// Zero for a type that is not modelled.
int64_t TypeBytes(cudnnDataType_t type);
int64_t Count(const Dims& dims);

// Elements from the first to the last, gaps included.
int64_t Span(const Tensor& tensor);
inline int64_t SpanBytes(const Tensor& tensor) { return Span(tensor) * TypeBytes(tensor.type); }
bool OverlapsItself(const Tensor& tensor);

// The bytes that the elements occupy, as ascending offsets. Views of one buffer may interleave, so
// their spans say nothing about whether they collide.
struct ByteRange {
  int64_t begin;
  int64_t end;
};
std::vector<ByteRange> Footprint(const Tensor& tensor);

Values Gather(const Tensor& tensor, const void* data);
void Scatter(const Tensor& tensor, const Values& values, void* data);
void RoundTo(cudnnDataType_t type, Values& values);

// Calls visit(index) with the index of the first element of each row, in row-major order.
template <typename Visit>
void ForEachRow(const Dims& dims, Visit visit) {
  Dims index(dims.size());
  for (int64_t rows = Count(dims) / dims.back(); rows > 0; --rows) {
    visit(index);
    for (size_t axis = dims.size() - 1; axis-- > 0;) {
      if (++index[axis] < dims[axis]) break;
      index[axis] = 0;
    }
  }
}

inline int64_t Offset(const Dims& index, const Dims& strides) {
  int64_t offset = 0;
  for (size_t axis = 0; axis < index.size(); ++axis) offset += index[axis] * strides[axis];
  return offset;
}

}  // namespace emulator::cudnn
