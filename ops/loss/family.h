#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineLabelLosses(OpRegistry& ops);
void DefineHuberLoss(OpRegistry& ops);

void AddHuberLossCpu(KernelRegistry& kernels);

// The label losses' kernels are reference kernels.
inline Family LossFamily() { return {{DefineLabelLosses, DefineHuberLoss}, {AddHuberLossCpu}}; }

namespace cuda {

void AddHuberLoss(KernelRegistry& kernels);

inline KernelList LossKernels() { return {AddHuberLoss}; }

}  // namespace cuda
}  // namespace shakedown
