#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineRnn(OpRegistry& ops);

// Its kernels are reference kernels.
inline Family RecurrentFamily() { return {{DefineRnn}}; }

namespace cuda {

inline KernelList RecurrentKernels() { return {}; }

}  // namespace cuda
}  // namespace shakedown
