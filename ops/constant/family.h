// Registers fill_constant and its `_like` variants, assign_value, range, shape and size.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineConstants(OpRegistry& ops);

void AddConstantsCpu(KernelRegistry& kernels);

inline Family ConstantFamily() { return {{DefineConstants}, {AddConstantsCpu}}; }

namespace cuda {

void AddConstants(KernelRegistry& kernels);

inline KernelList ConstantKernels() { return {AddConstants}; }

}  // namespace cuda
}  // namespace shakedown
