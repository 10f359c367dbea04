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
