// Adds constant tensors to a program, and decodes the attributes of the ops that create a tensor
// without reading one.

#pragma once

#include "graph/builder.h"
#include "graph/host_tensor.h"
#include "graph/op_view.h"

namespace shakedown {

// What a constant op writes: all the elements, or one that fills the tensor.
HostTensor ConstantElements(const OpView& op, DType dtype);

// Adds an op that gives this tensor, which all copies of the program then share.
ValueId EmitConstant(Builder& builder, HostTensor tensor);

// The inputs that override the `shape` attribute of an op that makes a tensor from nothing.
std::vector<Slot> ShapeInputs();

// The type that such an op's `dtype` and `shape` attributes give.
TensorType TypeFromAttributes(const OpView& op);

}  // namespace shakedown
