// Registers layer_norm, rms_norm and batch_norm.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineLayerNorm(OpRegistry& ops);
void DefineRmsNorm(OpRegistry& ops);
void DefineBatchNorm(OpRegistry& ops);

void AddLayerNormCpu(KernelRegistry& kernels);
void AddBatchNormNhwcCpu(KernelRegistry& kernels);
void AddBatchNormCpu(KernelRegistry& kernels);

inline Family NormFamily() {
  return {{DefineLayerNorm, DefineRmsNorm, DefineBatchNorm},
          {AddLayerNormCpu, AddBatchNormNhwcCpu, AddBatchNormCpu}};
}

namespace cuda {

void AddLayerNorm(KernelRegistry& kernels);
void AddBatchNorm(KernelRegistry& kernels);

inline KernelList NormKernels() { return {AddLayerNorm, AddBatchNorm}; }

}  // namespace cuda
}  // namespace shakedown
