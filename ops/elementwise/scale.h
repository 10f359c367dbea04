// Gives the ops `scale` and `increment` one form, so that kernels need not read their attributes.

#pragma once

#include "graph/op_view.h"

namespace shakedown {

// What `scale` and `increment` compute: Out = (X + before) * scale + after.
struct ScaleRule {
  double before = 0;
  double scale = 1;
  double after = 0;

  static ScaleRule Of(const OpView& op) {
    if (op.def().name == "increment") return {.after = op.Real("step")};
    if (op.Bool("bias_after_scale")) return {.scale = op.Real("scale"), .after = op.Real("bias")};
    return {.before = op.Real("bias"), .scale = op.Real("scale")};
  }
};

}  // namespace shakedown
