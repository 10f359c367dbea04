#pragma once

#include <vector_types.h>

#include <cstddef>

#include "tests/emulator/runtime/kernel_interface.h"

namespace emulator::runtime {

struct LaunchShape {
  dim3 grid;
  dim3 block;
  size_t shared_bytes;
};

// Runs the blocks one after another, in an order that changes from launch to launch.
void RunGrid(const HostKernel& kernel, const LaunchShape& shape, const void* body);

}  // namespace emulator::runtime
