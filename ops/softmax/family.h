#pragma once

#include "ops/family.h"

namespace shakedown {

void DefineSoftmax(OpRegistry& ops);
void DefineCrossEntropy(OpRegistry& ops);

void AddSoftmaxCpu(KernelRegistry& kernels);
void AddCrossEntropyCpu(KernelRegistry& kernels);

inline Family SoftmaxFamily() {
  return {{DefineSoftmax, DefineCrossEntropy}, {AddSoftmaxCpu, AddCrossEntropyCpu}};
}

}  // namespace shakedown
