#pragma once

// Poisons shared memory, and finds threads of a block that race on it.

#include <cstddef>

#include "tests/emulator/runtime/history.h"
#include "tests/emulator/runtime/kernel_library.h"

namespace emulator::runtime {

// Round each launch.
void BeginSharedMemory(const SharedMemory& memory, size_t dynamic_bytes);
void EndSharedMemory();

// Before each block.
void ResetSharedMemory();

// The block has passed a barrier.
void OrderBlock();

// The warp has passed a warp function. Any of them puts later writes after earlier reads, but only
// __syncwarp makes writes visible.
void OrderWarp(int warp, bool publishes_writes);

// Comes before the running thread's access.
void CheckSharedAccess(size_t offset, size_t bytes, Access access, bool atomic);

}  // namespace emulator::runtime
