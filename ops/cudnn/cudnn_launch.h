// Binds a CudnnCall to a launch. Equal calls on one GPU share their engine and its execution plan.
// If cuDNN has no engine, the launch is empty and the fallback is recorded, and the caller must use
// its own kernel.

#pragma once

#include "ops/cudnn/cudnn_calls.h"
#include "runtime/kernel.h"

namespace shakedown::cuda {

// `addresses` go by the positions of the problem's tensors. Without them, the call's slots give
// them.
Launch BindCudnn(const Binding& op, const CudnnCall& call, std::vector<std::byte*> addresses = {});

// Why this GPU has no engine for the call, which need not be the op's own; empty if it has one.
std::string CudnnRefusal(const Binding& op, const CudnnCall& call);

}  // namespace shakedown::cuda
