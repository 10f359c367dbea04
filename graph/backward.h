#pragma once

#include "graph/builder.h"

namespace shakedown {

// Appends the ops that compute the gradient of `loss`, a single number, with respect to each of
// `sources`, and returns those gradients in the same order. The gradient of `w` is named `w@GRAD`.
Values AppendBackward(Builder& builder, ValueId loss, const Values& sources);

}  // namespace shakedown
