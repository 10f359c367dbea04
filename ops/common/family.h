#pragma once

#include <vector>

#include "graph/op_def.h"
#include "runtime/kernel.h"

namespace shakedown {

using KernelList = std::vector<void (*)(KernelRegistry&)>;

// The list that each folder of ops keeps of its files. Its CUDA kernels are a KernelList beside
// this one, since only the CUDA module may refer to them.
struct Family {
  std::vector<void (*)(OpRegistry&)> definitions;
  KernelList cpu_kernels;
  // Made only of what every Device offers.
  KernelList portable_kernels;
};

}  // namespace shakedown
