#pragma once

#include "graph/op_def.h"
#include "runtime/kernel.h"

namespace shakedown {

OpRegistry AllOps();
KernelRegistry CpuKernels();
// Those that serve every device. CpuKernels includes them.
void AddPortableKernels(KernelRegistry& kernels);

}  // namespace shakedown
