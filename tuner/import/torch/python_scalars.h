// Evaluates the Python operators that a graph applies to its dynamic sizes.

#pragma once

#include "tuner/import/torch/fx_graph.h"

namespace shakedown {

// For targets such as "_operator.mul", "math.ceil" and "torch.sym_max".
bool IsPythonOperator(const std::string& target);
Scalar ApplyPythonOperator(const std::string& target, const std::vector<Scalar>& operands);

}  // namespace shakedown
