// Registers conv2d, conv2d_transpose, pool2d, and nearest and bilinear interpolation.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineConv2d(OpRegistry& ops);
void DefineConv2dTranspose(OpRegistry& ops);
void DefinePool2d(OpRegistry& ops);
void DefineResizing(OpRegistry& ops);

void AddConv2dGemmCpu(KernelRegistry& kernels);
void AddConv2dWinogradCpu(KernelRegistry& kernels);
void AddConv2dCpu(KernelRegistry& kernels);
void AddPool2dCpu(KernelRegistry& kernels);

inline Family ConvFamily() {
  return {{DefineConv2d, DefineConv2dTranspose, DefinePool2d, DefineResizing},
          {AddConv2dGemmCpu, AddConv2dWinogradCpu, AddConv2dCpu, AddPool2dCpu}};
}

namespace cuda {

void AddConv2d(KernelRegistry& kernels);
void AddPool2d(KernelRegistry& kernels);

inline KernelList ConvKernels() { return {AddConv2d, AddPool2d}; }

}  // namespace cuda
}  // namespace shakedown
