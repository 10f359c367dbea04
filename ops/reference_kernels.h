#pragma once

#include "runtime/kernel.h"

namespace shakedown {

// The kernels of ops/reference_kernel_list.h.
void AddReferenceKernelsCpu(KernelRegistry& kernels);

namespace cuda {

void AddReferenceKernelsGpu(KernelRegistry& kernels);

}  // namespace cuda
}  // namespace shakedown
