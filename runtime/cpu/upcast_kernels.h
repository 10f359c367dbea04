#pragma once

#include "runtime/kernel.h"

namespace shakedown {

// Gives each op that has a kernel for fp32 one for 16 bits too, which upcasts the inputs into the
// workspace, runs that kernel, and rounds its outputs. Tensors then have a GPU's size and rounding.
void AddUpcastKernels(KernelRegistry& kernels);

}  // namespace shakedown
