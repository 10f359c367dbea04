// Registers the optimizers (sgd, momentum, adam and adamw) and the two ops of dynamic loss scaling.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineSgd(OpRegistry& ops);
void DefineAdam(OpRegistry& ops);
void DefineLossScaling(OpRegistry& ops);

void AddSgdCpu(KernelRegistry& kernels);
void AddAdamCpu(KernelRegistry& kernels);
void AddLossScalingCpu(KernelRegistry& kernels);

inline Family OptimizerFamily() {
  return {{DefineSgd, DefineAdam, DefineLossScaling}, {AddSgdCpu, AddAdamCpu, AddLossScalingCpu}};
}

namespace cuda {

void AddSgd(KernelRegistry& kernels);
void AddAdam(KernelRegistry& kernels);
void AddLossScaling(KernelRegistry& kernels);

inline KernelList OptimizerKernels() { return {AddSgd, AddAdam, AddLossScaling}; }

}  // namespace cuda
}  // namespace shakedown
