// Interprets the attributes of batch_norm and its gradient, so that the definition and the kernels
// of both devices agree on them.

#pragma once

#include "graph/op_view.h"

namespace shakedown {

int ChannelAxis(const OpView& op);

// Whether the op normalises by the running statistics instead of the batch's own.
bool UsesRunningStatistics(const OpView& op);
// What a batch's variance is multiplied by on its way into the running one: 1 as in Paddle, or
// Bessel's correction as in PyTorch.
float RunningVarianceFactor(const OpView& op);

}  // namespace shakedown
