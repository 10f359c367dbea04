#pragma once

#include "graph/op_view.h"

namespace shakedown {

// For each dimension of X, whether a reduction runs along it.
std::vector<bool> ReducedDimensions(const AttributeView& op, int rank);

}  // namespace shakedown
