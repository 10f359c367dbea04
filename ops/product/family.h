#pragma once

#include "ops/family.h"

namespace shakedown {

void DefineMatmul(OpRegistry& ops);

void AddMatmulCpu(KernelRegistry& kernels);

inline Family ProductFamily() { return {{DefineMatmul}, {AddMatmulCpu}}; }

}  // namespace shakedown
