#pragma once

// Runs the threads of one block: one warp at a time, as far as it can go.

#include <vector_types.h>

#include <cstddef>
#include <cstdint>
#include <string>

#include "tests/emulator/runtime/devices.h"
#include "tests/emulator/runtime/kernel_interface.h"

// NOLINTNEXTLINE(readability-identifier-naming): CUDA chose these names.
extern "C" uint3 threadIdx, blockIdx, blockDim, gridDim;

namespace emulator::runtime {

// One range holds the kernel's argument, at its start, and then all the threads' stacks.
inline constexpr size_t kStackBytes = size_t{256} << 10;
inline constexpr size_t kPrivateBytes = kStackBytes * (kMaxThreadsPerBlock + 1);
char* PrivateMemory();

inline uint3 Unflatten(uint64_t index, uint3 size) {
  return {static_cast<unsigned>(index % size.x), static_cast<unsigned>(index / size.x % size.y),
          static_cast<unsigned>(index / size.x / size.y)};
}

// Call it once blockDim is set.
void PrepareBlocks(const HostKernel& kernel);

// `seed` picks the order of the warps, and of their lanes.
void RunBlock(uint64_t seed);

// Its flat index in the block.
int RunningThread();

// Names the kernel, block and thread.
[[noreturn]] void KernelViolation(const std::string& what);

}  // namespace emulator::runtime
