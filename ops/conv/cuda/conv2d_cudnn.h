#pragma once

#include "ops/conv/conv2d.h"
#include "ops/cudnn/cudnn_calls.h"
#include "runtime/kernel.h"

namespace shakedown::cuda {

// One pass of conv2d, conv2d_grad or conv2d_transpose. Empty where cuDNN cannot run it on any GPU.
std::optional<CudnnCall> ConvCall(const OpView& op, CudnnProblem::Kind pass);

// The workspace that cuDNN may use for any pass of the op. It follows from the shapes alone.
int64_t CudnnConvWorkspace(const OpView& op);
// Empty, with the fallback recorded, if cuDNN does not take it.
Launch BindCudnnConv(const Binding& op, ConvPass pass);

}  // namespace shakedown::cuda
