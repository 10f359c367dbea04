// Registers dropout, uniform_random, gaussian_random and truncated_gaussian_random.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineRandomFills(OpRegistry& ops);
void DefineDropout(OpRegistry& ops);

void AddRandomFillsCpu(KernelRegistry& kernels);
void AddDropoutCpu(KernelRegistry& kernels);

inline Family RandomFamily() {
  return {{DefineRandomFills, DefineDropout}, {AddRandomFillsCpu, AddDropoutCpu}};
}

namespace cuda {

void AddRandomFills(KernelRegistry& kernels);
void AddDropout(KernelRegistry& kernels);

inline KernelList RandomKernels() { return {AddRandomFills, AddDropout}; }

}  // namespace cuda
}  // namespace shakedown
