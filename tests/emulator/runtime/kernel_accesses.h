#pragma once

// Checks the loads and stores of kernels, which the compiler's instrumentation reports.

#include "tests/emulator/runtime/kernel_library.h"

namespace emulator::runtime {

void BeginKernelAccesses(const SharedMemory& shared);

// Declares all that the kernel touched, which checks it against other work.
void EndKernelAccesses();

}  // namespace emulator::runtime
