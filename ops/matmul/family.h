// Registers the matmul ops: matmul_v2, matmul, bmm, mul, fused_matmul and expert_matmul.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineMatmul(OpRegistry& ops);
void DefineExpertMatmul(OpRegistry& ops);

void AddExpertMatmulCpu(KernelRegistry& kernels);
void AddMatmulCpu(KernelRegistry& kernels);
void AddMatmulBFloat16Cpu(KernelRegistry& kernels);

inline Family MatmulFamily() {
  return {{DefineMatmul, DefineExpertMatmul},
          {AddMatmulCpu, AddMatmulBFloat16Cpu, AddExpertMatmulCpu}};
}

namespace cuda {

void AddMatmul(KernelRegistry& kernels);
void AddExpertMatmul(KernelRegistry& kernels);

inline KernelList MatmulKernels() { return {AddMatmul, AddExpertMatmul}; }

}  // namespace cuda
}  // namespace shakedown
