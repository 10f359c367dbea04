// Describes a reduction over any dimensions as steps along one axis each, for kernels and fused
// loops.

#pragma once

#include "graph/op_view.h"
#include "ops/common/axis.h"

namespace shakedown {

// For each dimension of X, whether a reduction runs along it.
std::vector<bool> ReducedDimensions(const AttributeView& op, int rank);

// The reduction as steps that each remove one run of dimensions, from the last to the first. There
// is at least one, though its length may be 1.
std::vector<AroundAxis> ReductionSteps(const OpView& op);

}  // namespace shakedown
