#pragma once

#include "runtime/kernel.h"

namespace shakedown::cuda {

// These take scaled_dot_product_attention and its gradient.

// The workspace that cuDNN may use. It follows from the op alone, and is 0 where cuDNN cannot help.
int64_t CudnnAttentionWorkspace(const OpView& op);
// Empty, with the fallback recorded, if cuDNN does not take it.
Launch BindCudnnAttention(const Binding& op);

}  // namespace shakedown::cuda
