#pragma once

#include "ops/family.h"

namespace shakedown {

void DefineLayerNorm(OpRegistry& ops);
void DefineBatchNorm(OpRegistry& ops);

void AddLayerNormCpu(KernelRegistry& kernels);
void AddBatchNormCpu(KernelRegistry& kernels);

inline Family NormFamily() {
  return {{DefineLayerNorm, DefineBatchNorm}, {AddLayerNormCpu, AddBatchNormCpu}};
}

}  // namespace shakedown
