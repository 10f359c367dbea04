// Registers the reductions: sum, mean, max, min, prod, any, all and squared_l2_norm.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineReductions(OpRegistry& ops);

void AddReductionsCpu(KernelRegistry& kernels);

inline Family ReduceFamily() { return {{DefineReductions}, {AddReductionsCpu}}; }

namespace cuda {

void AddReductions(KernelRegistry& kernels);

inline KernelList ReduceKernels() { return {AddReductions}; }

}  // namespace cuda
}  // namespace shakedown
