#pragma once

#include "graph/op_view.h"
#include "ops/common/axis.h"

namespace shakedown {

// X as cumsum, arg_max or arg_min goes through it.
AroundAxis ScannedAxis(const OpView& op);

}  // namespace shakedown
