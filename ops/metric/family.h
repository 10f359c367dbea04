// Registers top_k, top_k_v2, argsort and accuracy.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineTopK(OpRegistry& ops);
void DefineAccuracy(OpRegistry& ops);

void AddTopKCpu(KernelRegistry& kernels);
void AddAccuracyCpu(KernelRegistry& kernels);

inline Family MetricFamily() {
  return {{DefineTopK, DefineAccuracy}, {AddTopKCpu, AddAccuracyCpu}};
}

namespace cuda {

void AddTopK(KernelRegistry& kernels);
void AddAccuracy(KernelRegistry& kernels);

inline KernelList MetricKernels() { return {AddTopK, AddAccuracy}; }

}  // namespace cuda
}  // namespace shakedown
