// Registers the elementwise ops: binary arithmetic, comparisons, logical and bitwise ops,
// activations and other unary functions, scale, increment, sum and cast.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineBinary(OpRegistry& ops);
void DefineActivations(OpRegistry& ops);
void DefineGatedActivation(OpRegistry& ops);
void DefineScale(OpRegistry& ops);
void DefineSum(OpRegistry& ops);
void DefineCast(OpRegistry& ops);

void AddFloatArithmeticCpu(KernelRegistry& kernels);
void AddBinaryCpu(KernelRegistry& kernels);
void AddActivationsCpu(KernelRegistry& kernels);
void AddScaleCpu(KernelRegistry& kernels);
void AddSumCpu(KernelRegistry& kernels);
void AddCastCpu(KernelRegistry& kernels);

// The first kernel that supports an op wins, so the vectorised arithmetic comes before the general.
inline Family ElementwiseFamily() {
  return {
      {DefineBinary, DefineActivations, DefineGatedActivation, DefineScale, DefineSum, DefineCast},
      {AddFloatArithmeticCpu, AddBinaryCpu, AddActivationsCpu, AddScaleCpu, AddSumCpu, AddCastCpu}};
}

namespace cuda {

void AddBinary(KernelRegistry& kernels);
void AddActivations(KernelRegistry& kernels);
void AddScale(KernelRegistry& kernels);
void AddSum(KernelRegistry& kernels);
void AddCast(KernelRegistry& kernels);

inline KernelList ElementwiseKernels() {
  return {AddBinary, AddActivations, AddScale, AddSum, AddCast};
}

}  // namespace cuda
}  // namespace shakedown
