// Registers the kernels of the op `fusion`, which has no entry among the ops; see loop.h.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void AddLoopCpu(KernelRegistry& kernels);

inline Family FusionFamily() { return {{}, {AddLoopCpu}}; }

namespace cuda {

void AddLoop(KernelRegistry& kernels);

inline KernelList FusionKernels() { return {AddLoop}; }

}  // namespace cuda
}  // namespace shakedown
