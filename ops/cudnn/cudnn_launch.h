// Binds a CudnnCall to a launch. Equal calls on one GPU share their engine and its execution plan.
// If cuDNN has no engine, the launch is empty and the fallback is recorded, and the caller must use
// its own kernel.

#pragma once

#include "ops/cudnn/cudnn_calls.h"
#include "runtime/kernel.h"

namespace shakedown::cuda {

Launch BindCudnn(const Binding& op, const CudnnCall& call);

}  // namespace shakedown::cuda
