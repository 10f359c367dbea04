// Implements reverse-mode autodiff on the IR. The backward pass consists of ordinary ops, which
// each forward op's gradient rule appends to the program.

#pragma once

#include "graph/builder.h"

namespace shakedown {

// Those of `sources` that the gradient of `loss` reaches. It does not pass a value that is marked
// `stop_gradient`, or one that is not floating-point.
Values ReachedByGradient(const Program& program, ValueId loss, const Values& sources);

// Appends the vector-Jacobian product of `ops`, which the builder has added before. `gradients` has
// those of some of their results. Returns the gradient of each of `sources`, or kNoValue where none
// flows. The time that it takes does not depend on the rest of the program.
Values AppendVectorJacobianProduct(Builder& builder, const std::vector<Op>& ops,
                                   const std::vector<std::pair<ValueId, ValueId>>& gradients,
                                   const Values& sources);

// Appends the ops that compute the gradient of `loss`, a single number, with respect to each of
// `sources`, and returns those gradients in the same order. The gradient of `w` is named `w@GRAD`.
// They are all multiplied by `scale`, if that is given. The ops that add up the contributions to
// each source's gradient come last, and have the role `last_role`.
Values AppendBackward(Builder& builder, ValueId loss, const Values& sources,
                      ValueId scale = kNoValue, Role last_role = Role::kBackward);

}  // namespace shakedown
