#pragma once

#include "graph/builder.h"

namespace shakedown {

// Appends the ops that compute the gradient of `loss`, a single number, with respect to each of
// `sources`, and returns those gradients in the same order. The gradient of `w` is named `w@GRAD`.
// They are all multiplied by `scale`, if that is given. The ops that add up each source's terms
// come last, and have the role `last_role`.
Values AppendBackward(Builder& builder, ValueId loss, const Values& sources,
                      ValueId scale = kNoValue, Role last_role = Role::kBackward);

}  // namespace shakedown
