#pragma once

#include "ops/family.h"

namespace shakedown {

void DefineTopK(OpRegistry& ops);
void DefineAccuracy(OpRegistry& ops);

void AddTopKCpu(KernelRegistry& kernels);
void AddAccuracyCpu(KernelRegistry& kernels);

inline Family MetricFamily() {
  return {{DefineTopK, DefineAccuracy}, {AddTopKCpu, AddAccuracyCpu}};
}

}  // namespace shakedown
