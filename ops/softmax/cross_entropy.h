// Describes the forms of cross-entropy that the ops and their gradients can take, so that kernels
// need not read attributes that differ between Paddle's versions.

#pragma once

#include "graph/op_view.h"

namespace shakedown {

// What a cross-entropy op or its gradient does. Those of Paddle 1 lack some of the attributes.
struct EntropyForm {
  // The type of the logits or probabilities.
  TensorType scores;
  int axis = 0;
  // The labels are distributions, not indices.
  bool soft = false;
  // The scores go through a softmax; else they are probabilities already.
  bool normalizes = false;

  static EntropyForm Of(const OpView& op);
};

// Whether the op takes logits along the last axis and a class index for each row. Only this form
// has vectorised kernels, and only it can be sharded over its classes.
bool IsUsualCrossEntropy(const OpView& op);

}  // namespace shakedown
