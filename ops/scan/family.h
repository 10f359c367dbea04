// Registers cumsum, arg_max and arg_min.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineScans(OpRegistry& ops);

// Its kernels are reference kernels.
inline Family ScanFamily() { return {{DefineScans}}; }

namespace cuda {

inline KernelList ScanKernels() { return {}; }

}  // namespace cuda
}  // namespace shakedown
