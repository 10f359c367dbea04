// Encodes the types of an op's outputs as attributes, as Paddle's create_py_reader does, and
// decodes them. It serves ops such as read and send_recv, whose outputs do not follow from their
// inputs.

#pragma once

#include "graph/op_view.h"

namespace shakedown {

Attributes ListedTypeAttributes(const std::vector<TensorType>& types);
std::vector<TensorType> ListedTypes(const AttributeView& op);

}  // namespace shakedown
