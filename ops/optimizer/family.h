#pragma once

#include "ops/family.h"

namespace shakedown {

void DefineSgd(OpRegistry& ops);
void DefineAdam(OpRegistry& ops);

void AddSgdCpu(KernelRegistry& kernels);
void AddAdamCpu(KernelRegistry& kernels);

inline Family OptimizerFamily() { return {{DefineSgd, DefineAdam}, {AddSgdCpu, AddAdamCpu}}; }

namespace cuda {

void AddSgd(KernelRegistry& kernels);
void AddAdam(KernelRegistry& kernels);

inline KernelList OptimizerKernels() { return {AddSgd, AddAdam}; }

}  // namespace cuda
}  // namespace shakedown
