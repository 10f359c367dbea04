#pragma once

#include "graph/op_view.h"

namespace shakedown {

// Paddle's way to pass X's shape to the gradient op: an empty tensor of shape [0, X's dimensions].
inline Slot XShapeSlot() { return Slot("XShape").Optional().ShapeOnly(); }

inline void SetXShape(Inference& op) {
  TensorType type = op.Type("X");
  type.shape.insert(type.shape.begin(), 0);
  op.Set("XShape", type);
}

}  // namespace shakedown
