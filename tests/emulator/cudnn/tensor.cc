#include "tests/emulator/cudnn/tensor.h"

#include <algorithm>
#include <functional>
#include <numeric>
#include <utility>

#include "tests/emulator/elements.h"

namespace emulator::cudnn {
namespace {

template <typename Visit>
void WithType(cudnnDataType_t type, Visit visit) {
  if (type == CUDNN_DATA_FLOAT) visit(float{});
  if (type == CUDNN_DATA_HALF) visit(Half{});
  if (type == CUDNN_DATA_BFLOAT16) visit(BFloat16{});
  if (type == CUDNN_DATA_INT32) visit(int32_t{});
  if (type == CUDNN_DATA_INT64) visit(int64_t{});
  if (type == CUDNN_DATA_BOOLEAN) visit(bool{});
}

// (stride, size) of each axis longer than 1, innermost in memory first.
std::vector<std::pair<int64_t, int64_t>> AxesByStride(const Tensor& tensor) {
  std::vector<std::pair<int64_t, int64_t>> axes;
  for (size_t axis = 0; axis < tensor.dims.size(); ++axis) {
    if (tensor.dims[axis] > 1) axes.emplace_back(tensor.strides[axis], tensor.dims[axis]);
  }
  std::sort(axes.begin(), axes.end());
  return axes;
}

// Calls visit(position in Values, position in memory) for each element.
template <typename Visit>
void ForEachElement(const Tensor& tensor, Visit visit) {
  // Without trailing axes of size 1, a 1x1 filter has long rows.
  Dims dims = tensor.dims;
  while (dims.size() > 1 && dims.back() == 1) dims.pop_back();
  const int64_t length = dims.back();
  const int64_t step = tensor.strides[dims.size() - 1];
  int64_t position = 0;
  ForEachRow(dims, [&](const Dims& index) {
    const int64_t offset = Offset(index, tensor.strides);
    for (int64_t i = 0; i < length; ++i) visit(position + i, offset + i * step);
    position += length;
  });
}

}  // namespace

int64_t TypeBytes(cudnnDataType_t type) {
  int64_t bytes = 0;
  WithType(type, [&](auto zero) { bytes = sizeof(zero); });
  return bytes;
}

int64_t Count(const Dims& dims) {
  return std::accumulate(dims.begin(), dims.end(), int64_t{1}, std::multiplies<>());
}

int64_t Span(const Tensor& tensor) {
  int64_t span = 1;
  for (const auto& [stride, size] : AxesByStride(tensor)) span += (size - 1) * stride;
  return span;
}

bool OverlapsItself(const Tensor& tensor) {
  int64_t span = 1;
  for (const auto& [stride, size] : AxesByStride(tensor)) {
    if (stride < span) return true;
    span += (size - 1) * stride;
  }
  return false;
}

std::vector<ByteRange> Footprint(const Tensor& tensor) {
  const int64_t bytes = TypeBytes(tensor.type);
  std::vector<ByteRange> ranges = {{0, bytes}};
  for (const auto& [stride, size] : AxesByStride(tensor)) {
    const int64_t step = stride * bytes;
    if (ranges.size() == 1 && ranges[0].end == step) {
      ranges[0].end *= size;
      continue;
    }
    const size_t inner = ranges.size();
    for (int64_t i = 1; i < size; ++i) {
      for (size_t j = 0; j < inner; ++j) {
        ranges.push_back({ranges[j].begin + i * step, ranges[j].end + i * step});
      }
    }
  }
  return ranges;
}

Values Gather(const Tensor& tensor, const void* data) {
  Values values(Count(tensor.dims));
  WithType(tensor.type, [&]<typename T>(T) {
    ForEachElement(tensor, [&](int64_t position, int64_t offset) {
      values[position] = static_cast<float>(Load<T>(data, offset));
    });
  });
  return values;
}

void Scatter(const Tensor& tensor, const Values& values, void* data) {
  WithType(tensor.type, [&]<typename T>(T) {
    ForEachElement(tensor, [&](int64_t position, int64_t offset) {
      Store(data, offset, static_cast<T>(values[position]));
    });
  });
}

void RoundTo(cudnnDataType_t type, Values& values) {
  if (type == CUDNN_DATA_FLOAT) return;
  WithType(type, [&]<typename T>(T) {
    for (float& value : values) value = static_cast<float>(static_cast<T>(value));
  });
}

}  // namespace emulator::cudnn
