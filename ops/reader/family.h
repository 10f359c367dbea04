// Registers the read op, which takes each step's batch from the data loader's queue.

#pragma once

#include "ops/common/family.h"

namespace shakedown {

void DefineRead(OpRegistry& ops);

void AddReadCpu(KernelRegistry& kernels);

inline Family ReaderFamily() { return {{DefineRead}, {AddReadCpu}}; }

namespace cuda {

void AddRead(KernelRegistry& kernels);

inline KernelList ReaderKernels() { return {AddRead}; }

}  // namespace cuda
}  // namespace shakedown
