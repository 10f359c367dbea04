// Registers the matmul ops: matmul_v2, matmul, bmm, mul and fused_matmul.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineMatmul(OpRegistry& ops);

void AddMatmulCpu(KernelRegistry& kernels);
void AddMatmulBFloat16Cpu(KernelRegistry& kernels);

inline Family MatmulFamily() { return {{DefineMatmul}, {AddMatmulCpu, AddMatmulBFloat16Cpu}}; }

namespace cuda {

void AddMatmul(KernelRegistry& kernels);

inline KernelList MatmulKernels() { return {AddMatmul}; }

}  // namespace cuda
}  // namespace shakedown
