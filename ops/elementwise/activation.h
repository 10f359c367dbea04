// Reads the attributes of the activations that take any, for their kernels and for fused loops.

#pragma once

#include "graph/op_view.h"

namespace shakedown {

// What relu6, hard_sigmoid and clip compute: slope * X + offset, held between two bounds. The
// gradient flows where the tensor that the op saves lies strictly between them.
struct ClampRule {
  float slope = 1;
  float offset = 0;
  float low = 0;
  float high = 1;

  static ClampRule Of(const OpView& op) {
    if (op.attributes().contains("slope")) return {op.Float("slope"), op.Float("offset")};
    if (op.attributes().contains("threshold")) return {.high = op.Float("threshold")};
    return {.low = op.Float("min"), .high = op.Float("max")};
  }
};

// The factor in swish's x * sigmoid(beta * x). silu is the same op without one.
inline float SwishBeta(const OpView& op) {
  return op.attributes().contains("beta") ? op.Float("beta") : 1;
}

using ActivationFilter = bool (*)(const OpView&);

// An activation's function, with the op's attributes if it takes any.
template <typename Function>
Function FunctionOf(const OpView& op) {
  if constexpr (requires { Function::Of(op); }) {
    return Function::Of(op);
  } else {
    return {};
  }
}

}  // namespace shakedown
