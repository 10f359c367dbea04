#pragma once

#include "graph/host_tensor.h"
#include "graph/op_view.h"

namespace shakedown {

// What a constant op writes: all the elements, or one that fills the tensor.
HostTensor ConstantElements(const OpView& op, DType dtype);

// The inputs that override the `shape` attribute of an op that makes a tensor from nothing.
std::vector<Slot> ShapeInputs();

// The type that such an op's `dtype` and `shape` attributes give.
TensorType TypeFromAttributes(const OpView& op);

}  // namespace shakedown
