#pragma once

#include "ops/cudnn/cudnn_calls.h"
#include "runtime/kernel.h"

namespace shakedown::cuda {

// For scaled_dot_product_attention or its gradient. Empty where cuDNN cannot run it on any GPU.
std::optional<CudnnCall> AttentionCall(const OpView& op);
// Why AttentionCall is empty for the op; empty if it is not.
std::string AttentionObstacle(const OpView& op);

// These take scaled_dot_product_attention and its gradient.

// The workspace that cuDNN may use. It follows from the op alone, and is 0 where cuDNN cannot help.
int64_t CudnnAttentionWorkspace(const OpView& op);
// Empty, with the fallback recorded, if cuDNN does not take it.
Launch BindCudnnAttention(const Binding& op);

}  // namespace shakedown::cuda
