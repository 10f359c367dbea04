#pragma once

#include <optional>

#include "graph/op_view.h"
#include "ops/cuda/cudnn_lowering.h"

namespace shakedown::cuda {

// What an op asks of cuDNN. It follows from the op alone, as memory is planned without a GPU.
struct CudnnCall {
  CudnnProblem problem;
  // The op's slot for each of the problem's tensors.
  Strings slots;
  // The most that an engine may use.
  int64_t workspace_bytes = 0;
};

// Each is empty where cuDNN cannot help on any GPU.

// One pass of conv2d, conv2d_grad or conv2d_transpose.
std::optional<CudnnCall> ConvCall(const OpView& op, CudnnProblem::Kind pass);
// scaled_dot_product_attention or its gradient.
std::optional<CudnnCall> AttentionCall(const OpView& op);

// Why AttentionCall is empty for the op; empty if it is not.
std::string AttentionObstacle(const OpView& op);

}  // namespace shakedown::cuda
