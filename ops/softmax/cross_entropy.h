#pragma once

#include "graph/op_view.h"

namespace shakedown {

// What a cross-entropy op or its gradient does. Those of Paddle 1 lack some of the attributes.
struct EntropyForm {
  // Of the tensor with a number for each class.
  TensorType scores;
  int axis = 0;
  // The labels are distributions, not indices.
  bool soft = false;
  // The scores go through a softmax; else they are probabilities already.
  bool normalizes = false;

  static EntropyForm Of(const OpView& op);
};

// Logits along the last axis with an index for each row. Only this form has vectorised kernels, and
// only it can have its classes split among ranks.
bool IsUsualCrossEntropy(const OpView& op);

}  // namespace shakedown
