// Gives dropout's modes one form, so that kernels and fused loops need not read its attributes.

#pragma once

#include "graph/op_view.h"

namespace shakedown {

// What a dropout op, or its gradient, does with each element.
struct DropoutRule {
  // The chance of becoming zero.
  float chance = 0;
  // What the others are multiplied by.
  float factor = 1;

  static DropoutRule Of(const AttributeView& op);
};

}  // namespace shakedown
