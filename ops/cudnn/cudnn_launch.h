#pragma once

#include "ops/cudnn/cudnn_calls.h"
#include "runtime/kernel.h"

namespace shakedown::cuda {

// Chooses an engine for the op's call and builds its plan, unless an equal call has done so.
// Empty, with the fallback recorded, if there is no engine.
Launch BindCudnn(const Binding& op, const CudnnCall& call);

}  // namespace shakedown::cuda
