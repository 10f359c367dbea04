// Registers scaled_dot_product_attention with its gradient, attention_shares and rotary_embedding.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineAttention(OpRegistry& ops);

void DefineAttentionShares(OpRegistry& ops);
void DefineRotary(OpRegistry& ops);
void AddAttentionCpu(KernelRegistry& kernels);
void AddRotaryCpu(KernelRegistry& kernels);

inline Family AttentionFamily() {
  return {{DefineAttention, DefineAttentionShares, DefineRotary}, {AddAttentionCpu, AddRotaryCpu}};
}

namespace cuda {

void AddAttention(KernelRegistry& kernels);
void AddRotary(KernelRegistry& kernels);

inline KernelList AttentionKernels() { return {AddAttention, AddRotary}; }

}  // namespace cuda
}  // namespace shakedown
