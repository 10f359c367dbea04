// Registers the kernels of ops/reference_kernel_list.h for each device. Call these functions before
// adding the device's other kernels. Only the CUDA module defines the GPU's function.

#pragma once

#include "runtime/kernel.h"

namespace shakedown {

void AddReferenceKernelsCpu(KernelRegistry& kernels);

namespace cuda {

void AddReferenceKernelsGpu(KernelRegistry& kernels);

}  // namespace cuda
}  // namespace shakedown
