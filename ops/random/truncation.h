#pragma once

#include <cmath>
#include <numbers>

#include "graph/op_view.h"

namespace shakedown {

// The bounds of truncated_gaussian_random, in deviations from the mean. Paddle 2 has these two, and
// Paddle 3 gives its own as the numbers `a` and `b`.
struct Truncation {
  double low = -2;
  double high = 2;

  static Truncation Of(const OpView& op) {
    Require(op.Real("std") > 0, "std must be positive, but is {}", op.Real("std"));
    if (op.Real("a") == 0 && op.Real("b") == 0) return {};
    const Truncation bounds{(op.Real("a") - op.Real("mean")) / op.Real("std"),
                            (op.Real("b") - op.Real("mean")) / op.Real("std")};
    const double kept =
        (std::erf(bounds.high / std::numbers::sqrt2) - std::erf(bounds.low / std::numbers::sqrt2)) /
        2;
    if (kept >= 0.01) return bounds;
    Fail(ErrorType::kUnimplemented, "bounds that keep less than 1% of the draws are not supported");
  }
};

}  // namespace shakedown
