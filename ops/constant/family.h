#pragma once

#include "ops/family.h"

namespace shakedown {

void DefineConstants(OpRegistry& ops);

void AddConstantsCpu(KernelRegistry& kernels);

inline Family ConstantFamily() { return {{DefineConstants}, {AddConstantsCpu}}; }

}  // namespace shakedown
