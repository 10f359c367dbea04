// Defines how a folder of ops lists its definitions and kernels for the registries. A family's CUDA
// kernels are a separate KernelList, since only the CUDA module may refer to them.

#pragma once

#include <vector>

#include "graph/op_def.h"
#include "runtime/kernel.h"

namespace shakedown {

using KernelList = std::vector<void (*)(KernelRegistry&)>;

struct Family {
  std::vector<void (*)(OpRegistry&)> definitions;
  KernelList cpu_kernels;
  // Kernels that use only the Device interface, and so run on every device.
  KernelList portable_kernels;
};

}  // namespace shakedown
