// Calls the lowering of an ATen op as `torch.ops.aten.<name>(**arguments)` would call the op, so
// that another importer can use it.

#pragma once

#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "tuner/import/expr/expr.h"

namespace shakedown {

// By their names in the op's schema. An absent Expr is None.
using AtenArguments = std::vector<
    std::pair<std::string, std::variant<Expr, Exprs, int64_t, bool, double, Ints, std::string>>>;

// The first argument must be a tensor or a list of them, and gives the result its data type.
Exprs CallAtenForAll(const std::string& name, const AtenArguments& arguments);
inline Expr CallAten(const std::string& name, const AtenArguments& arguments) {
  return CallAtenForAll(name, arguments).front();
}

}  // namespace shakedown
