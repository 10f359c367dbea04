// Evaluates the conditions on input sizes that an export recorded, where the module branched on a
// dynamic size. They are Python expressions, such as "(L['x'].size()[1] % 4) == 0".

#pragma once

#include <map>

#include "graph/tensor_type.h"

namespace shakedown {

// Empty if the expression has a form that is not understood. `shapes` are by the inputs' names.
std::optional<bool> GuardHolds(std::string_view guard, const std::map<std::string, Shape>& shapes);

}  // namespace shakedown
