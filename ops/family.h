#pragma once

#include <vector>

#include "graph/op_def.h"
#include "runtime/kernel.h"

namespace shakedown {

// The list that each folder of ops keeps of its files.
struct Family {
  std::vector<void (*)(OpRegistry&)> definitions;
  std::vector<void (*)(KernelRegistry&)> cpu_kernels;
};

}  // namespace shakedown
