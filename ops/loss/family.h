#pragma once

#include "ops/family.h"

namespace shakedown {

void DefineLabelLosses(OpRegistry& ops);

// Its kernels are formulas.
inline Family LossFamily() { return {{DefineLabelLosses}}; }

namespace cuda {

inline KernelList LossKernels() { return {}; }

}  // namespace cuda
}  // namespace shakedown
