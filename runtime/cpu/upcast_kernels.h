// Gives each op that has an fp32 CPU kernel a half-precision one too, which upcasts the inputs into
// the workspace, runs the fp32 kernel and rounds its outputs. Tensors then have the size and
// rounding that they have on a GPU. Register the fp32 kernels first.

#pragma once

#include "runtime/kernel.h"

namespace shakedown {

void AddUpcastKernels(KernelRegistry& kernels);

// Runs `fp32` in the same way, for an op that needs a half-precision kernel of its own.
Kernel Upcasting(const Kernel& fp32, std::function<bool(const OpView&)> supports);

// Converts `size` elements from `half` to `fp32` on all threads, or if it `downcasts`, the other
// way.
Launch BindConversion(DType dtype, uint16_t* half, float* fp32, int64_t size, bool downcasts);

}  // namespace shakedown
