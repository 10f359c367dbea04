#pragma once

#include "ops/conv/conv2d.h"
#include "runtime/kernel.h"

namespace shakedown::cuda {

// The workspace that cuDNN may use for any pass of the op. It follows from the shapes alone.
int64_t CudnnConvWorkspace(const OpView& op);
// Empty, with the fallback recorded, if cuDNN does not take it.
Launch BindCudnnConv(const Binding& op, ConvPass pass);

}  // namespace shakedown::cuda
