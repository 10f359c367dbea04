#pragma once

#include "ops/family.h"

namespace shakedown {

void DefineRandomFills(OpRegistry& ops);
void DefineDropout(OpRegistry& ops);

void AddRandomFillsCpu(KernelRegistry& kernels);
void AddDropoutCpu(KernelRegistry& kernels);

inline Family RandomFamily() {
  return {{DefineRandomFills, DefineDropout}, {AddRandomFillsCpu, AddDropoutCpu}};
}

}  // namespace shakedown
