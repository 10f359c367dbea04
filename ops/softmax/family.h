// Registers softmax, log_softmax and the cross-entropy ops, the vocabulary-parallel ones included.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineSoftmax(OpRegistry& ops);
void DefineCrossEntropy(OpRegistry& ops);
void DefineEntropyWithGradient(OpRegistry& ops);

void AddSoftmaxCpu(KernelRegistry& kernels);
void AddCrossEntropyCpu(KernelRegistry& kernels);
void AddSplitCrossEntropyCpu(KernelRegistry& kernels);

inline Family SoftmaxFamily() {
  return {{DefineSoftmax, DefineCrossEntropy, DefineEntropyWithGradient},
          {AddSoftmaxCpu, AddCrossEntropyCpu, AddSplitCrossEntropyCpu}};
}

namespace cuda {

void AddSoftmax(KernelRegistry& kernels);
void AddCrossEntropy(KernelRegistry& kernels);
void AddSplitCrossEntropy(KernelRegistry& kernels);

inline KernelList SoftmaxKernels() { return {AddSoftmax, AddCrossEntropy, AddSplitCrossEntropy}; }

}  // namespace cuda
}  // namespace shakedown
