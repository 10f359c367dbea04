// Builds the registries of all op definitions and of all CPU kernels. Each call makes a new
// registry, which must outlive the programs and plans that point into it.

#pragma once

#include "graph/op_def.h"
#include "runtime/kernel.h"

namespace shakedown {

OpRegistry AllOps();
KernelRegistry CpuKernels();
// Adds the kernels that run on every device. CpuKernels includes them.
void AddPortableKernels(KernelRegistry& kernels);

}  // namespace shakedown
