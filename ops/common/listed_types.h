#pragma once

#include "graph/op_view.h"

namespace shakedown {

// The types of an op's outputs as attributes, in the way of Paddle's create_py_reader.
Attributes ListedTypeAttributes(const std::vector<TensorType>& types);
std::vector<TensorType> ListedTypes(const AttributeView& op);

}  // namespace shakedown
