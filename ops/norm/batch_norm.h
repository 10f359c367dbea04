#pragma once

#include "graph/op_view.h"

namespace shakedown {

int ChannelAxis(const OpView& op);

// Whether the op normalises by the running statistics instead of the batch's own.
bool UsesRunningStatistics(const OpView& op);

}  // namespace shakedown
