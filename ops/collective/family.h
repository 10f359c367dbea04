#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineCollectives(OpRegistry& ops);

void AddCollectiveKernels(KernelRegistry& kernels);

inline Family CollectiveFamily() { return {{DefineCollectives}, {}, {AddCollectiveKernels}}; }

namespace cuda {

inline KernelList CollectiveKernels() { return {}; }

}  // namespace cuda
}  // namespace shakedown
