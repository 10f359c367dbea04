// Registers the ops that detectors need and that no other ops express: greedy and matrix
// non-maximum suppression, and region pooling. The Paddle importer builds Paddle's ops from them.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineSuppression(OpRegistry& ops);
void DefineRegionPool(OpRegistry& ops);

// Its kernels are reference kernels.
inline Family DetectionFamily() { return {{DefineSuppression, DefineRegionPool}}; }

}  // namespace shakedown
