#pragma once

#include <optional>

#include "ops/fusion/loop.h"

namespace shakedown {

// The op as a loop over its value ids; empty if it cannot be fused. The loop rounds each result to
// the type that the op gives it, so fusion changes only the order of sums.
std::optional<Loop> LowerToLoop(const OpView& op);

// Whether the op has only reference kernels, so that it pays to run it as a loop by itself.
bool NeedsLoop(const Op& op);

}  // namespace shakedown
