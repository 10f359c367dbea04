#pragma once

#include "runtime/kernel.h"

namespace shakedown::cuda {

// A conv2d op is the first of these, and a conv2d_grad op one or both of the others.
enum class ConvPass { kForward, kInputGradient, kFilterGradient };

// The workspace that cuDNN may use for any pass of the op. It follows from the shapes alone.
int64_t CudnnConvWorkspace(const OpView& op);
// Empty if cuDNN has no engine for it.
Launch BindCudnnConv(const Binding& op, ConvPass pass);

}  // namespace shakedown::cuda
