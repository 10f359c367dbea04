#pragma once

#include "ops/family.h"

namespace shakedown {

void DefineCollectives(OpRegistry& ops);

void AddCollectivesCpu(KernelRegistry& kernels);

inline Family CollectiveFamily() { return {{DefineCollectives}, {AddCollectivesCpu}}; }

}  // namespace shakedown
