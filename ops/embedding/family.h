#pragma once

#include "ops/family.h"

namespace shakedown {

void DefineLookupTable(OpRegistry& ops);

void AddLookupTableCpu(KernelRegistry& kernels);

inline Family EmbeddingFamily() { return {{DefineLookupTable}, {AddLookupTableCpu}}; }

namespace cuda {

void AddLookupTable(KernelRegistry& kernels);

inline KernelList EmbeddingKernels() { return {AddLookupTable}; }

}  // namespace cuda
}  // namespace shakedown
