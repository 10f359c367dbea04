// Registers scaled_dot_product_attention and its gradient.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineAttention(OpRegistry& ops);

void AddAttentionCpu(KernelRegistry& kernels);

inline Family AttentionFamily() { return {{DefineAttention}, {AddAttentionCpu}}; }

namespace cuda {

void AddAttention(KernelRegistry& kernels);

inline KernelList AttentionKernels() { return {AddAttention}; }

}  // namespace cuda
}  // namespace shakedown
