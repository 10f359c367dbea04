#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineMatmul(OpRegistry& ops);

void AddMatmulCpu(KernelRegistry& kernels);
void AddMatmulBFloat16Cpu(KernelRegistry& kernels);

inline Family ProductFamily() { return {{DefineMatmul}, {AddMatmulCpu, AddMatmulBFloat16Cpu}}; }

namespace cuda {

void AddMatmul(KernelRegistry& kernels);

inline KernelList ProductKernels() { return {AddMatmul}; }

}  // namespace cuda
}  // namespace shakedown
