#pragma once

#include "ops/cudnn/cudnn_calls.h"
#include "runtime/kernel.h"

namespace shakedown::cuda {

// These take scaled_dot_product_attention and its gradient.

// Empty where cuDNN cannot run the op on any GPU. `position` is the rank's in its context-parallel
// group.
std::optional<CudnnCall> AttentionCall(const OpView& op, int64_t position = 0);
// Why AttentionCall is empty for the op; empty if it is not.
std::string AttentionObstacle(const OpView& op);

// The workspace that cuDNN may use. It follows from the op alone, and is 0 where cuDNN cannot help.
int64_t CudnnAttentionWorkspace(const OpView& op);
// The storage that holds the offset of cuDNN's random numbers.
int64_t CudnnAttentionStorage(const OpView& op);
// Empty, with the fallback recorded, if cuDNN does not take it. In a forward pass, a query that
// sees no key gets a LogSumExp near kCudnnHiddenScore and an Out that means nothing.
Launch BindCudnnAttention(const Binding& op);

}  // namespace shakedown::cuda
