#pragma once

#include "graph/op_def.h"
#include "runtime/kernel.h"

namespace shakedown {

OpRegistry AllOps();
KernelRegistry CpuKernels();

}  // namespace shakedown
