// Describes what an op asks of cuDNN. A call must follow from the op alone, since memory is planned
// without a GPU.

#pragma once

#include <optional>

#include "graph/op_view.h"
#include "ops/cudnn/cudnn_graph.h"

namespace shakedown::cuda {

struct CudnnCall {
  CudnnProblem problem;
  // For a convolution, the op's slot for each of the problem's tensors.
  Strings slots;
  // The most that an engine may use.
  int64_t workspace_bytes = 0;
};

// For the counters, tables of offsets and alignment that engines keep in their workspace.
constexpr int64_t kCudnnSlackBytes = 64 << 10;

// `shape` is row-major in memory, and cuDNN's dimension i is its dimension `order[i]`.
inline CudnnTensor Permuted(DType dtype, const Shape& shape,
                            std::array<int, 4> order = {0, 1, 2, 3}) {
  CudnnTensor tensor{.dtype = dtype};
  for (const int dim : order) {
    tensor.dims.push_back(shape[dim]);
    tensor.strides.push_back(Elements(shape, dim + 1, 4));
  }
  return tensor;
}

}  // namespace shakedown::cuda
