// Registers the matmul ops: matmul_v2, matmul, bmm, mul, fused_matmul and expert_matmul, and
// route_tokens, which lays out the rows of that.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineMatmul(OpRegistry& ops);
void DefineInverse(OpRegistry& ops);
void DefineExpertMatmul(OpRegistry& ops);

void DefineRouteTokens(OpRegistry& ops);
void AddExpertMatmulCpu(KernelRegistry& kernels);
void AddRouteTokensCpu(KernelRegistry& kernels);
void AddMatmulCpu(KernelRegistry& kernels);
void AddMatmulBFloat16Cpu(KernelRegistry& kernels);

inline Family MatmulFamily() {
  return {{DefineMatmul, DefineInverse, DefineExpertMatmul, DefineRouteTokens},
          {AddMatmulCpu, AddMatmulBFloat16Cpu, AddExpertMatmulCpu, AddRouteTokensCpu}};
}

namespace cuda {

void AddMatmul(KernelRegistry& kernels);
void AddExpertMatmul(KernelRegistry& kernels);
void AddRouteTokens(KernelRegistry& kernels);

inline KernelList MatmulKernels() { return {AddMatmul, AddExpertMatmul, AddRouteTokens}; }

}  // namespace cuda
}  // namespace shakedown
