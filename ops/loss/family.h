// Registers huber_loss, label_smooth, bce_loss and sigmoid_cross_entropy_with_logits.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineLabelLosses(OpRegistry& ops);
void DefineHuberLoss(OpRegistry& ops);

void AddHuberLossCpu(KernelRegistry& kernels);

// The ops other than huber_loss have reference kernels.
inline Family LossFamily() { return {{DefineLabelLosses, DefineHuberLoss}, {AddHuberLossCpu}}; }

namespace cuda {

void AddHuberLoss(KernelRegistry& kernels);

inline KernelList LossKernels() { return {AddHuberLoss}; }

}  // namespace cuda
}  // namespace shakedown
